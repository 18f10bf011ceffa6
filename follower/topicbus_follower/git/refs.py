"""The hidden refs that keep git's garbage collector from deleting the checkpoints' trees.

They point at trees and not at commits, so `git log --all` does not show them.
"""

from pathlib import Path

from topicbus_follower.git.command import git, git_text
from topicbus_shared.db.transaction import Reader
from topicbus_shared.journal import checkpoints


def wanted(db: Reader) -> dict[str, str]:
    """Lists the refs that the journal's checkpoints need, each with its tree."""
    trees: dict[str, str | None] = {"session": checkpoints.session_tree(db)}
    for checkpoint in checkpoints.newest_first(db):
        trees[f"{checkpoint.number}/before"] = checkpoint.before
        trees[f"{checkpoint.number}/after"] = checkpoint.after
    return {name: tree for name, tree in trees.items() if tree}


async def replace_all(directory: Path, workspace_id: str, trees: dict[str, str]) -> None:
    """Makes the workspace's refs point at these trees, and deletes its other refs."""
    prefix = f"refs/topicbus/{workspace_id}/"
    listed = await git_text(directory, "for-each-ref", "--format=%(refname:lstrip=3) %(objectname)", prefix)
    present = dict(line.split(" ") for line in listed.splitlines())
    missing = {name: tree for name, tree in trees.items() if present.get(name) != tree}
    # A repository that was cloned afresh lacks the old trees, and one missing tree fails the whole update.
    queries = "".join(f"{tree}\n" for tree in missing.values())
    known = await git(directory, "cat-file", "--batch-check", stdin=queries.encode())
    steps = [
        f"update {prefix}{name} {tree}\n"
        for name, tree in missing.items()
        if f"{tree} tree".encode() in known
    ]
    steps += [f"delete {prefix}{name}\n" for name in present.keys() - trees.keys()]
    await git(directory, "update-ref", "--stdin", stdin="".join(steps).encode())
