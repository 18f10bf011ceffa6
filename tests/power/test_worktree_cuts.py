"""Moments in the making of a worktree at which a power cut has done harm."""

import asyncio
import sys

import pytest

from tests.power.disk import Loss
from tests.support.cluster import git, make_repository
from topicbus_follower.git import worktrees

ADD = """
import asyncio, pathlib
from topicbus_follower.git import worktrees
asyncio.run(worktrees.add(pathlib.Path("repo").resolve(), "idea"))
"""


@pytest.fixture
def repo(disk):
    make_repository(disk.root / "repo")
    return disk.root / "repo"


def add_until(disk, step):
    disk.cut_after(0, step)
    disk.run(sys.executable, "-c", ADD)
    assert disk.is_cut.is_set()


def test_a_record_of_zeros_is_taken_back(disk, repo):
    add_until(disk, "rename repo/.git/worktrees/idea/HEAD")
    disk.left_after(Loss.DATA)
    (repo / ".git/worktrees/idea/gitdir").write_bytes(bytes(40))  # Its length reached the disk, and no byte.

    asyncio.run(worktrees.settle(repo))

    assert not list(repo.glob(".git/worktrees/*"))
    assert git(repo, "branch") == "* main\n"


@pytest.mark.parametrize(("loss", "worktrees_left"), [(Loss.ALL, 0), (Loss.DATA, 1)])
def test_git_lists_a_worktree_only_if_its_rename_was_kept(disk, repo, loss, worktrees_left):
    add_until(disk, "rmdir .repo.worktrees.new$")  # The first step after the rename.
    disk.left_after(loss)

    asyncio.run(worktrees.settle(repo))

    assert [file.read_text() for file in disk.root.glob("*.worktrees*/*/a")] == ["one\n"] * worktrees_left
    assert git(repo, "worktree", "list").count("[idea]") == worktrees_left
