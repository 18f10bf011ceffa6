"""Making and removing the git worktrees that are served as further workspaces of a project."""

import re
from pathlib import Path

from topicbus_follower.git import changes, history
from topicbus_follower.git.command import GitError, fields, git, is_in_repository, line
from topicbus_shared.base.errors import Rejected

_MAX_BRANCH = 80


async def add(directory: Path, branch: str) -> tuple[Path, str]:
    """The branch's worktree, made beside the repository if it has none, and a name for its workspace."""
    if not is_in_repository(directory):
        raise Rejected(f"{directory} is not in a git repository, so it can have no worktree.")
    if not await _is_branch_name(directory, branch):
        raise Rejected(f"{branch[:_MAX_BRANCH]!r} cannot name a branch. Write one like fix-login.")
    (main, main_branch), *linked = await _listed(directory)
    slug = re.sub(r"[^\w.-]+", "-", branch)
    name = f"{main.name[:19]}-{slug}"
    if branch == main_branch:
        raise Rejected(f"{branch} is checked out in {main} itself. Name another branch.")
    for path, its_branch in linked:
        if its_branch == branch and path.is_dir():
            return path, name
        if its_branch == branch:  # It was deleted by hand, and git still holds the branch for it.
            await git(directory, "worktree", "remove", str(path))
    path = main.with_name(f"{main.name}.worktrees") / slug
    # With one remote branch of that name, git makes the local one track it.
    is_known = await line(directory, "for-each-ref", f"refs/heads/{branch}", f"refs/remotes/*/{branch}")
    where = (str(path), branch) if is_known else ("-b", branch, str(path))
    await git(directory, "worktree", "add", *where, hooks=True)
    return path.resolve(), name


async def check_removable(directory: Path) -> str:
    """The question to ask. Raises `Rejected` if removing it would drop work."""
    linked = dict((await _listed(directory))[1:]) if is_in_repository(directory) else {}
    if directory not in linked:
        raise Rejected(f"{directory} is not a linked worktree, so it stays.")
    own = directory / await line(directory, "rev-parse", "--git-dir")
    if (own / "locked").exists() or (own / "modules").exists():
        raise Rejected("The worktree stays: it is locked, or has submodules. Remove it with git yourself.")
    status = ("status", "--porcelain", "-z", "--no-renames", "--untracked-files=normal", "--ignored")
    entries = [(each[:2], each[3:]) for each in fields(await git(directory, *status))]
    if dirty := [path for state, path in entries if state != "!!"]:
        raise Rejected(
            f"The worktree stays: it has uncommitted work in {changes.names(dirty)}. Commit it first."
        )
    if not await line(
        directory, "for-each-ref", "--contains", "HEAD", "refs/heads", "refs/tags", "refs/remotes"
    ):
        raise Rejected("The worktree stays: its commits are on no branch. Make one for them first.")
    ignored = f" Its ignored files go too: {changes.names([path for _, path in entries])}." if entries else ""
    return f"Remove the worktree {directory}? Its commits stay.{ignored}"


async def remove(directory: Path, workspace_id: str) -> None:
    await check_removable(directory)
    main = (await _listed(directory))[0][0]
    await git(main, "worktree", "remove", str(directory))  # Never by force: git looks once more.
    await history.set_refs(main, workspace_id, {})


async def _is_branch_name(directory: Path, branch: str) -> bool:
    if not re.fullmatch(rf"\w[\w./+-]{{0,{_MAX_BRANCH - 1}}}", branch):
        return False
    try:
        await git(directory, "check-ref-format", "--branch", branch)
    except GitError:
        return False
    return True


async def _listed(directory: Path) -> list[tuple[Path, str]]:
    """Each worktree and its branch, the main one first."""
    found = []
    for block in (await line(directory, "worktree", "list", "--porcelain")).strip().split("\n\n"):
        facts = {key: value for key, _, value in (each.partition(" ") for each in block.split("\n"))}
        found.append((Path(facts["worktree"]).resolve(), facts.get("branch", "").removeprefix("refs/heads/")))
    return found
