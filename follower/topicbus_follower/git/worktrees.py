"""Making and removing the git worktrees that are served as further workspaces of a project."""

import re
from collections.abc import Callable
from pathlib import Path

from topicbus_follower.git import changes, queries, refs, worktree_changes
from topicbus_follower.git.command import GitError, git, git_text, is_in_repository, split_nul
from topicbus_follower.git.status import list_flagged
from topicbus_shared.base.errors import Rejected

_MAX_BRANCH_CHARS = 80


async def add(
    directory: Path, branch: str, was_served: Callable[[Path, str], bool] = lambda path, name: False
) -> tuple[Path, str]:
    """Makes the branch's worktree, unless it has one. Returns the worktree's path and a workspace name.

    `was_served` knows the branch's worktree by those two, even if something else is checked out there now.
    """
    if not is_in_repository(directory):
        raise Rejected(f"{directory} is not in a git repository, so it can have no worktree.")
    if not await _is_branch_name(directory, branch):
        raise Rejected(f"{branch[:_MAX_BRANCH_CHARS]!r} cannot name a branch. Write one like fix-login.")
    await worktree_changes.settle(await queries.common_directory(directory), wait=True)
    (main, main_branch), *linked = await _list_worktrees(directory)
    slug = re.sub(r"[^\w.-]+", "-", branch)
    name = f"{main.name[:19]}-{slug}"
    for path, _ in linked:
        if path.is_dir() and was_served(path, name):
            return path, name
    if branch == main_branch:
        raise Rejected(f"{branch} is checked out in {main} itself. Name another branch.")
    target = _path_beside(main, slug)
    for path, linked_branch in linked:
        if linked_branch == branch and path.is_dir():
            await _require_whole(path)
            return path, name
        # The directory was deleted by hand, but git still lists it.
        if (linked_branch == branch or path == target) and not path.exists():
            await git(directory, "worktree", "remove", str(path), outside=True)
    # If only a remote has the branch, git makes a local branch that tracks it.
    matching_refs = await git_text(
        directory, "for-each-ref", f"refs/heads/{branch}", f"refs/remotes/*/{branch}"
    )
    is_local = f"\trefs/heads/{branch}" in matching_refs
    await worktree_changes.make(directory, target, branch, is_new=not matching_refs, is_local=is_local)
    return target, name


async def path_for(directory: Path, slug: str) -> Path:
    """Names the place of a new worktree of this directory's repository."""
    return _path_beside((await _list_worktrees(directory))[0][0], slug)


async def settle(directory: Path) -> None:
    """Finishes or takes back the repository's worktree changes that were cut short."""
    if is_in_repository(directory):
        await worktree_changes.settle(await queries.common_directory(directory), wait=False)


async def check_removable(directory: Path) -> str:
    """Checks that removing the worktree would lose no work. Returns the question to ask the user first."""
    return removal_question(directory, await lost_by_removal(directory))


def removal_question(directory: Path, ignored: list[str]) -> str:
    warning = f" Its ignored files go too: {changes.format_paths(ignored)}." if ignored else ""
    return f"Remove the worktree {directory}? Its commits stay.{warning}"


async def lost_by_removal(directory: Path) -> list[str]:
    """Lists the ignored paths that would go with the worktree. Raises `Rejected` if work would go too."""
    linked = dict((await _list_worktrees(directory))[1:]) if is_in_repository(directory) else {}
    if directory not in linked:
        raise Rejected(f"{directory} is not a linked worktree, so it stays.")
    await require_plain(directory)
    status = ("status", "--porcelain", "-z", "--no-renames", "--untracked-files=normal", "--ignored")
    entries = [(entry[:2], entry[3:]) for entry in split_nul(await git(directory, *status))]
    if dirty := [path for state, path in entries if state != "!!"]:
        raise Rejected(
            f"The worktree stays: it has uncommitted work in {changes.format_paths(dirty)}. Commit it first."
        )
    if not await git_text(
        directory, "for-each-ref", "--contains", "HEAD", "refs/heads", "refs/tags", "refs/remotes"
    ):
        raise Rejected("The worktree stays: its commits are on no branch. Make one for them first.")
    flagged = [path for path in await list_flagged(directory) if (directory / path).exists()]
    return [path for _, path in entries] + flagged  # Git ignores the changes to a flagged file.


async def require_plain(worktree: Path) -> None:
    """Refuses to remove a worktree that is locked, or whose submodules may hold commits of their own."""
    record = await queries.git_directory(worktree)
    if (record / "locked").exists() or any(record.glob("modules/*")):
        raise Rejected("The worktree stays: it is locked, or has submodules. Remove it with git yourself.")


async def remove(directory: Path, workspace_id: str) -> None:
    """Removes the worktree and its checkpoints' refs. Raises `Rejected` if that would lose work."""
    await check_removable(directory)
    main = (await _list_worktrees(directory))[0][0]
    await refs.keep_only(main, workspace_id, {})
    await worktree_changes.remove(directory)


def _path_beside(main: Path, slug: str) -> Path:
    return (main.with_name(f"{main.name}.worktrees") / slug).resolve()


async def _require_whole(path: Path) -> None:
    """Refuses a worktree whose `git worktree add` was killed. It writes the index last, then unlocks."""
    record = await queries.git_directory(path)
    if (record / "locked").exists() and not (record / "index").exists():
        raise Rejected(
            f"Git did not finish making {path}. "
            "Remove it with `git worktree remove --force --force`, and try again."
        )


async def _is_branch_name(directory: Path, branch: str) -> bool:
    if not re.fullmatch(rf"\w[\w./+-]{{0,{_MAX_BRANCH_CHARS - 1}}}", branch):
        return False
    try:
        await git(directory, "check-ref-format", "--branch", branch)
    except GitError:
        return False
    return True


async def _list_worktrees(directory: Path) -> list[tuple[Path, str]]:
    """Lists each worktree with its branch, the main one first."""
    found = []
    for block in (await git_text(directory, "worktree", "list", "--porcelain")).strip().split("\n\n"):
        attributes = {key: value for key, _, value in (line.partition(" ") for line in block.split("\n"))}
        found.append(
            (Path(attributes["worktree"]).resolve(), attributes.get("branch", "").removeprefix("refs/heads/"))
        )
    return found
