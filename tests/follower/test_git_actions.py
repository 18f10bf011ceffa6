"""/diff, /undo, /branch and /unbranch, in real repositories."""

import asyncio
import os
import shutil

import pytest
from msgspec.structs import replace

from tests.follower.fakes import TOKEN, Follower
from tests.follower.git_steps import act, confirm, edit
from tests.support.cluster import git
from topicbus_follower import worktree_followers
from topicbus_follower.git import worktrees
from topicbus_follower.ownership import record_registration
from topicbus_protocol.items import GitAction, GitProposal, Notice, TurnOutcome
from topicbus_shared.base.ids import workspace_id
from topicbus_shared.config.follow_options import FollowOptions
from topicbus_shared.db.database import Database
from topicbus_shared.journal.schema import JOURNAL_SCHEMA, journal_file
from topicbus_shared.process.birth import own_birth

pytestmark = pytest.mark.usefixtures("repository")


async def test_diff_shows_the_last_change_or_the_whole_session(tmp_path):
    async with Follower(tmp_path, checkpoints=True).running() as follower:
        assert (await edit(follower, "1", a="two\n")).changes == "1 file changed, +1 −1: a"
        await edit(follower, "2", b=f"{TOKEN}\n")
        await edit(follower, "3")
        last = await act(follower, GitAction("diff"))
        session = await act(follower, GitAction("diff", "session"))

    assert (
        last.title == "The last turn changed no file that checkpoints hold.\n"
        "The turn “edit 2”:\n1 file changed, +1 −0: b"
    )
    assert "+<token>" in last.text
    assert session.title == "Since this session began:\n2 files changed, +2 −1: a, b"


async def test_undo_asks_first_and_tells_the_agent_once(tmp_path, repository):
    async with Follower(tmp_path, checkpoints=True).running() as follower:
        await edit(follower, "1", a="two\n")
        proposal = await act(follower, GitAction("undo"))
        assert proposal.text == "Take back the turn “edit 1”?\nRestores: a"
        assert (repository / "a").read_text() == "two\n"

        assert "Undone: a." in (await confirm(follower, proposal)).text
        assert (repository / "a").read_text() == "one\n"
        for prompt_id, text in (("2", "/compact"), ("3", "go on"), ("4", "and on")):
            await follower.ask(prompt_id, text)

    assert ["The user ran /undo" in text for text in follower.runner.heard[1:]] == [False, True, False]


async def test_a_confirmed_undo_is_refused_after_a_later_edit_or_turn(tmp_path, repository):
    async with Follower(tmp_path, checkpoints=True).running() as follower:
        await edit(follower, "1", a="two\n")
        proposal = await act(follower, GitAction("undo"))
        (repository / "a").write_text("mine\n")
        assert await confirm(follower, proposal) == Notice("Nothing was undone. Edited since that turn: a.")

        await edit(follower, "2", a="three\n")
        assert "a later turn or undo has changed files" in (await confirm(follower, proposal)).text

    assert (repository / "a").read_text() == "three\n"


async def test_undo_is_refused_during_a_turn_and_warns_after_an_interrupted_one(tmp_path, repository):
    follower = Follower(tmp_path, checkpoints=True)
    async with follower.running():
        await follower.hold("1")
        (repository / "a").write_text("half done\n")
        assert "The agent is at work" in (await act(follower, GitAction("undo"))).text
    async with follower.running():
        await follower.leader.ending("1")
        assert "A turn's end was not recorded" in (await act(follower, GitAction("undo"))).text


async def test_a_turn_whose_snapshot_fails_still_runs_and_diff_says_why(tmp_path, repository):
    (repository / ".git/index").write_text("damaged")
    async with Follower(tmp_path, checkpoints=True).running() as follower:
        assert (await edit(follower, "1", a="two\n")).outcome is TurnOutcome.ANSWERED
        notice = await act(follower, GitAction("diff"))

    assert notice.text.startswith("⚠️ The turn “edit 1” has no checkpoint: git status failed")


@pytest.mark.parametrize(
    ("action", "checkpoints", "refusal"),
    [
        (GitAction("diff"), False, "This workspace has no checkpoints"),
        (GitAction("diff"), True, "No changes: no recent turn"),
        (GitAction("diff", "yesterday"), True, "/diff shows the last turn"),
        (GitAction("branch", "idea"), True, "--allow-branch"),
        (GitAction("unbranch"), True, "Only a workspace that was started with --worktree"),
        (GitAction("rebase"), False, "This follower cannot do /rebase. Upgrade it."),
    ],
)
async def test_an_action_that_cannot_be_done_says_why(tmp_path, action, checkpoints, refusal):
    async with Follower(tmp_path, checkpoints=checkpoints).running() as follower:
        assert refusal in (await act(follower, action)).text


async def test_unbranch_asks_again_if_other_ignored_files_would_go(tmp_path, repository):
    git(repository, "worktree", "add", "-q", "-b", "idea", str(tmp_path / "tree"))
    async with Follower(tmp_path, "tree", may_unbranch=True).running() as follower:
        # The question names 20 paths and counts the rest, so the rename does not change its words.
        for number in range(21):
            (follower.path / f"{number:02}.session").touch()
        first = await act(follower, GitAction("unbranch"))
        (follower.path / "20.session").rename(follower.path / "other.session")
        second = await confirm(follower, first)
        assert isinstance(second, GitProposal) and follower.path.exists()

        assert "The worktree is removed" in (await confirm(follower, second)).text
        await asyncio.wait_for(follower.git_actions_task, 30)
        assert not follower.path.exists()


class FakeChild:
    """Stands for both the `Launch` of a branch's follower and its process."""

    def __init__(self, status=None, output=""):
        self.pid = os.getpid()
        self._status = status
        self._output = output

    def start(self, log, *arguments):
        with log.open("a") as file:
            file.write(self._output)
        return self

    def poll(self):
        return self._status


@pytest.fixture
def branch_state(tmp_path, repository, monkeypatch):
    """The state directory of the workspace that `/branch idea` makes."""
    monkeypatch.setattr(worktree_followers, "_POLL_S", 0.01)
    monkeypatch.setattr(worktree_followers, "_REGISTER_TIMEOUT_S", 0.05)
    path = repository.with_name("work.worktrees") / "idea"
    directory = tmp_path / "state/workspaces" / workspace_id(str(path), "work-idea")
    directory.mkdir(parents=True)
    return directory


async def branch(tmp_path, child):
    async with Follower(
        tmp_path, branch_launch=child, branch_options=FollowOptions(str(tmp_path))
    ).running() as follower:
        return (await act(follower, GitAction("branch", "idea"))).text


async def store_registration(directory, birth):
    db = await Database.open(journal_file(directory), JOURNAL_SCHEMA)
    await db.write("test", lambda tx: record_registration(tx, birth))
    await db.close()


async def test_branch_is_done_once_the_new_follower_has_registered(tmp_path, branch_state):
    await store_registration(branch_state, own_birth())

    assert "work-idea now serves" in await branch(tmp_path, FakeChild())


async def test_a_follower_that_does_not_confirm_is_called_neither_online_nor_failed(tmp_path, branch_state):
    await store_registration(branch_state, replace(own_birth(), pid=1))  # That of an earlier follower.
    reply = await branch(tmp_path, FakeChild(output=f"Following (pid {os.getpid()})\nOnline in slot B\n"))

    assert f"its follower is running (pid {os.getpid()}), but has not confirmed that it is online" in reply


@pytest.mark.parametrize(("output", "cause"), [("No such agent.\n", "No such agent."), ("", "status 2.")])
async def test_a_follower_that_exits_is_explained_by_its_own_output(tmp_path, branch_state, output, cause):
    (branch_state / "follower.log").write_text("A line of an earlier follower.\n")
    reply = await branch(tmp_path, FakeChild(2, output))

    assert "its follower is not online" in reply and reply.endswith(cause)


async def test_a_branch_s_damaged_journal_does_not_stop_this_follower(tmp_path, branch_state):
    journal_file(branch_state).touch()
    reply = await branch(tmp_path, FakeChild())

    assert reply.startswith("work-idea cannot be served") and "is damaged" in reply


async def test_a_new_worktree_of_a_copied_repository_leaves_the_original_s_alone(tmp_path, repository):
    git(repository, "worktree", "add", "-q", "../mine")
    shutil.copytree(repository, tmp_path / "copy")
    link = (tmp_path / "mine/.git").read_text()
    path, _ = await worktrees.add(tmp_path / "copy", "idea")

    assert (tmp_path / "mine/.git").read_text() == link
    assert f"worktree {path}\n" in git(tmp_path / "copy", "worktree", "list", "--porcelain")


async def test_a_worktree_replaces_an_empty_directory_and_a_deleted_one_s_record(repository):
    path, _ = await worktrees.add(repository, "idea")
    git(path, "checkout", "-qb", "other")
    shutil.rmtree(path)
    await worktrees.add(repository, "idea")
    (empty := path.with_name("other")).mkdir()

    assert (await worktrees.add(repository, "other"))[0] == empty
    assert git(empty, "status", "--porcelain", "--branch") == "## other\n"


async def test_removal_names_a_file_that_git_is_told_to_overlook(repository):
    path, _ = await worktrees.add(repository, "idea")
    git(path, "update-index", "--assume-unchanged", "a")

    assert await worktrees.lost_by_removal(path) == ["a"]
