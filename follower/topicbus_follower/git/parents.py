"""A worktree's parent: the checkout and the branch that it was made from, and that /merge takes it to."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

from topicbus_follower.git import queries
from topicbus_follower.git.command import GitError, is_in_repository
from topicbus_follower.git.layout import common_of, is_linked, own_files
from topicbus_shared.base.errors import Rejected

_PARENT_FILE = "topicbus-parent"  # In the worktree's git directory, so it goes when the worktree does.


class Parent(NamedTuple):
    checkout: Path
    branch: str


async def record(made_from: Path, git_directory: Path) -> None:
    """Notes the parent of the worktree that has this git directory. The caller syncs the file."""
    with contextlib.suppress(GitError):  # A bare repository has no checkout.
        checkout = await queries.top_of(made_from)
        branch = await queries.current_branch(made_from)
        (own_files(git_directory) / _PARENT_FILE).write_bytes(os.fsencode(f"{branch}\n{checkout}"))


async def find(directory: Path) -> Parent:
    """Finds the parent. If none was recorded or its branch is gone, the main checkout's branch stands in.

    Raises `Rejected` if the directory is in no linked worktree, or if there is no such branch.
    """
    if not is_in_repository(directory):
        raise Rejected("This workspace is not in a git repository, so it has nothing to merge.")
    own = await queries.git_directory(directory)
    if not is_linked(own):
        raise Rejected("This workspace is not a worktree, so it has no parent to merge into. See /branch.")
    with contextlib.suppress(FileNotFoundError):
        branch, _, checkout = os.fsdecode((own_files(own) / _PARENT_FILE).read_bytes()).partition("\n")
        if branch and await queries.tip_of(directory, branch):
            return Parent(Path(checkout), branch)
    common = common_of(own)
    main = common.parent if common.name == ".git" else common
    branch = await queries.current_branch(main)
    if not branch or not await queries.tip_of(directory, branch):
        raise Rejected(
            f"There is no branch to merge into: this worktree's parent is not known, and {main} is on "
            "no branch. Check one out there."
        )
    return Parent(main, branch)
