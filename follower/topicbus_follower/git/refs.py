"""Removes the refs by which earlier versions kept checkpoints in the user's repository."""

from collections.abc import Mapping
from pathlib import Path

from topicbus_follower.git.command import git, git_text


async def keep_only(directory: Path, workspace_id: str, trees: Mapping[str, str | None]) -> bool:
    """Deletes the workspace's refs, but for those that point at these trees. Returns whether any is left."""
    prefix = f"refs/topicbus/{workspace_id}/"
    listed = await git_text(directory, "for-each-ref", "--format=%(refname:lstrip=3) %(objectname)", prefix)
    present = dict(line.split(" ") for line in listed.splitlines())
    if unneeded := [name for name, tree in present.items() if trees.get(name) != tree]:
        steps = "".join(f"delete {prefix}{name}\n" for name in unneeded)
        await git(directory, "update-ref", "--stdin", stdin=steps.encode())
    return len(present) > len(unneeded)
