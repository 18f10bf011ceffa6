"""Small questions to git about a checkout and its branches. They change nothing."""

from pathlib import Path

from topicbus_follower.git.command import git_text, git_text_or_empty


async def top_of(directory: Path) -> Path:
    """Finds the top of the checkout. Raises `GitError` in a bare repository."""
    return Path(await git_text(directory, "rev-parse", "--show-toplevel"))


async def git_directory(directory: Path) -> Path:
    """Finds the checkout's own git directory, which holds its HEAD and its index."""
    return (directory / await git_text(directory, "rev-parse", "--git-dir")).resolve()


async def common_directory(directory: Path) -> Path:
    """Finds the git directory that all of the repository's worktrees share."""
    return (directory / await git_text(directory, "rev-parse", "--git-common-dir")).resolve()


async def current_branch(directory: Path) -> str:
    """Reads the branch that is checked out. It is empty if HEAD is detached."""
    return await git_text(directory, "branch", "--show-current")


async def commit_of(directory: Path, name: str) -> str:
    """Finds the commit that a ref or an id names. It is empty if there is none."""
    return await git_text_or_empty(directory, "rev-parse", "--quiet", "--verify", f"{name}^{{commit}}")


async def tip_of(directory: Path, branch: str) -> str:
    """Reads a branch's newest commit. It is empty if there is no such branch."""
    return await commit_of(directory, f"refs/heads/{branch}")


async def count_apart(directory: Path, ours: str, theirs: str) -> tuple[int, int]:
    """Counts the commits that only `ours` has, and those that only `theirs` has."""
    counts = await git_text(directory, "rev-list", "--left-right", "--count", f"{ours}...{theirs}", "--")
    ahead, behind = map(int, counts.split())
    return ahead, behind
