"""A follower is killed in a step of a race, and the next one ends that step once."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.follower.races.life import live
from tests.support.cluster import git
from topicbus_protocol.items import GitAction
from topicbus_protocol.races import RaceErrand
from topicbus_shared.base.crash import CRASH_VARIABLE

BEGIN = RaceErrand("begin", "r1", agents=("claude",))


@pytest.fixture(autouse=True)
def uncommitted_work(repository):
    (repository / "a").write_text("uncommitted\n")


def die(root, errand, point):
    command = [sys.executable, "-m", "tests.follower.races.life", str(root), errand.as_action().argument]
    died = subprocess.run(command, cwd=Path(__file__).parents[3], env=os.environ | {CRASH_VARIABLE: point})
    assert died.returncode == -signal.SIGKILL


@pytest.mark.parametrize("point", ["undo.replace:after:2"])
async def test_a_begin_that_is_killed_spares_finished_worktrees_and_keeps_its_base(
    tmp_path, repository, point
):
    die(tmp_path, RaceErrand("begin", "r1", agents=("claude", "codex")), point)
    made = sorted(tmp_path.glob("work.worktrees/*"))
    for worktree in made:
        (worktree / "work").write_text("begun\n")
    (repository / "a").write_text("later\n")

    [begun] = await live(tmp_path)

    paths = [Path(each.path) for each in begun.worktrees if not each.failure]
    assert [(path / "a").read_text() for path in paths] == ["uncommitted\n"] * 2
    assert [path for path in paths if (path / "work").exists()] == made
    assert len(git(repository, "worktree", "list").splitlines()) == 3
    assert not [*tmp_path.glob(".work*"), *repository.glob(".git/topicbus*")]


@pytest.mark.parametrize("point", ["undo.replace:after"])
async def test_a_keep_that_is_killed_is_finished_as_one_turn(tmp_path, repository, point):
    [begun] = await live(tmp_path, BEGIN.as_action())
    for name in "abc":
        Path(begun.worktrees[0].path, name).write_text("claude\n")
    *_, measured = await live(tmp_path, RaceErrand("measure", "r1", "claude").as_action())
    die(tmp_path, RaceErrand("keep", "r1", "claude", version=measured.changes.version), point)

    _, _, kept = await live(tmp_path)

    assert kept.text == "✅ Kept claude: 3 files changed, +3 −2: a, b, c"
    assert [(repository / name).read_text() for name in "abc"] == ["claude\n"] * 3
    await live(tmp_path, GitAction("undo", "1", confirmed=True))
    assert (
        sorted(os.listdir(repository)) == [".git", "a", "b"]
        and (repository / "a").read_text() == "uncommitted\n"
    )


@pytest.mark.parametrize("point", ["worktree.rename:after"])
async def test_a_removal_that_is_killed_is_finished(tmp_path, repository, point):
    await live(tmp_path, BEGIN.as_action())
    die(tmp_path, RaceErrand("remove", "r1", "claude"), point)

    _, removed = await live(tmp_path)

    assert not removed.failed and not list((tmp_path / "work.worktrees").iterdir())
    assert git(repository, "branch") == "* main\n" and not list(repository.glob(".git/worktrees/*"))
