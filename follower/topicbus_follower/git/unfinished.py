"""What a checkout has not finished: a merge or the like, its conflicts, and uncommitted files."""

from pathlib import Path

from topicbus_follower.git.command import git, split_nul
from topicbus_follower.git.layout import read_plain

# The first that exists counts, since a rebase may be making a merge.
_OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply/applying": "git am session",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "BISECT_LOG": "bisect",
}


def operation(git_directory: Path) -> str:
    """Names what git is in the middle of, such as "rebase". Empty if nothing."""
    return next((name for path, name in _OPERATIONS.items() if (git_directory / path).exists()), "")


def merged_commits(git_directory: Path) -> tuple[str, ...]:
    """Lists what a merge in progress is taking in. Empty if there is none."""
    if operation(git_directory) != "merge":
        return ()
    return tuple(read_plain(git_directory / "MERGE_HEAD").decode(errors="replace").split())


async def conflicts(top: Path) -> list[str]:
    rows = split_nul(await git(top, "ls-files", "--unmerged", "-z"))
    return sorted({row.split("\t", 1)[1] for row in rows})


async def uncommitted(directory: Path) -> list[str]:
    """Lists the changed and untracked paths of the whole checkout."""
    status = await git(directory, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all")
    return [entry[3:] for entry in split_nul(status)]
