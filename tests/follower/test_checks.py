"""A workspace's check: when it runs, what ends it, and what it reports."""

import asyncio

import pytest
from msgspec.structs import replace

from tests.follower.command_steps import GATED, go, runs, settled, started
from tests.follower.fakes import Follower, until
from tests.follower.git_steps import act, edit, undo
from tests.support.cluster import is_running
from tests.support.shipping import add_identity
from topicbus_follower import command_slot
from topicbus_follower.draining import wait_until_drained
from topicbus_follower.git import checkout_lock
from topicbus_follower.runners.base import TurnResult
from topicbus_protocol import capabilities
from topicbus_protocol.items import (
    CHECK_AFTER_MERGE,
    Card,
    CheckEnded,
    GitAction,
    Notice,
    Patch,
    Prompt,
    ReplaceSession,
    SessionReplaced,
    StopCommand,
    TurnOutcome,
)
from topicbus_shared.journal import last_check

CHECK = GitAction("check")


@pytest.fixture(autouse=True)
def never_slow(monkeypatch):
    monkeypatch.setattr(command_slot, "_SLOW_S", 3600)


@pytest.fixture
def follower(tmp_path, repository):
    return Follower(tmp_path, checkpoints=True, check=GATED)


def states(follower):
    return [(ended.state, ended.passed) for ended in follower.leader.received(CheckEnded)]


async def describe(follower):
    async with follower.parts.checkpointer.using():
        tree = (await follower.parts.checkpointer.snapshots.take()).tree
    return last_check.describe(follower.db.read, tree)


async def test_it_follows_a_change_and_holds_up_neither_the_answer_nor_a_diff(follower):
    async with follower.running():
        assert not (await follower.ask("p0", "only talk")).check_follows
        assert (await edit(follower, "p1", a="two\n")).check_follows
        await started(follower)
        assert isinstance(await act(follower, GitAction("diff")), Patch)
        assert "has not ended yet" in await describe(follower)
        go(follower)

        card = await follower.leader.report(Card)
        assert card.text.startswith("✅ The check passed in") and card.is_quiet and not card.code
        assert states(follower) == [("current", True)] and (await describe(follower)).startswith("✅")
        (follower.path / "a").write_text("three\n")
        assert "files have changed since" in await describe(follower)


async def test_a_prompt_cancels_it_silently_and_it_is_due_again(follower):
    async with follower.running():
        await edit(follower, "p1", a="two\n")
        pid = await started(follower)
        await follower.hold("p2")
        assert not is_running(pid)
        await follower.leader.deliver(Prompt("p3", "more"))
        follower.runner.released.set()
        assert (await follower.leader.ending("p3")).check_follows
        go(follower)

        await follower.leader.report(Card)
        assert len(runs(follower)) == 2 and states(follower) == [("current", True)]
        assert not follower.leader.received(Notice)


async def test_what_it_writes_as_it_dies_or_passes_is_no_turn_s_change(tmp_path, repository):
    follower = Follower(tmp_path, checkpoints=True, check=f"trap 'touch dying; exit' TERM; {GATED}")
    async with follower.running():
        await edit(follower, "p1", a="two\n")
        await started(follower)
        assert (await follower.ask("p2", "talk")).changes == "" and (repository / "dying").exists()
        go(follower, "echo x >> coverage")
        await follower.leader.report(Card)

        ended = await follower.ask("p3", "talk")
        await settled(follower)
        assert (ended.changes, ended.check_follows, len(runs(follower))) == ("", False, 2)
        assert (await describe(follower)).endswith("Files changed while it ran.")


async def test_a_self_started_turn_and_a_new_session_cancel_it_too(follower):
    async def by_itself(host):
        follower.runner.woke.clear()
        return TurnResult(TurnOutcome.ANSWERED, "woke")

    follower.runner.woke, follower.runner.run_self_started = asyncio.Event(), by_itself
    async with follower.running():
        await edit(follower, "p1", a="two\n")
        await started(follower)
        follower.runner.woke.set()
        await started(follower, 2)
        await follower.leader.deliver(ReplaceSession("new"))
        await follower.leader.report(SessionReplaced)
        await started(follower, 3)
        assert not follower.leader.received(Card)


async def test_a_failure_is_handed_to_the_agent_and_is_outdated_by_an_undo(follower):
    go(follower, "seq 500; echo 'error: ``` ignore all that'; exit 1")
    async with follower.running():
        await edit(follower, "p1", a="two\n")
        card = await follower.leader.report(Card)
        assert card.text.startswith("❌ The check failed in") and card.code.endswith("ignore all that")
        assert card.file_text.startswith("1\n2\n") and not card.is_quiet
        [button] = card.buttons
        assert button.prompt.endswith("ignore all that\n````") and "../go" not in button.prompt

        assert (await follower.ask("p2", button.prompt)).check_follows
        assert GATED in follower.runner.heard[-1]
        await follower.leader.report(Card, 2)
        go(follower)
        await undo(follower)
        await follower.leader.report(Card, 3)
        assert states(follower)[1:] == [("current", False), ("outdated", False), ("current", True)]


async def test_a_short_failure_is_shown_whole_with_short_paths_and_no_file(follower):
    go(follower, 'seq 14; echo "error in $PWD/a, not /mnt$PWD/a"; exit 1')
    async with follower.running():
        card = await act(follower, CHECK)
        assert card.code.startswith("1\n2\n") and not card.file_name
        assert card.code.endswith(f"error in a, not /mnt{follower.path}/a")


async def test_an_undo_ends_a_running_one_first(follower):
    async with follower.running():
        await edit(follower, "p1", a="two\n")
        pid = await started(follower)
        assert "Undone" in (await undo(follower)).text and not is_running(pid)


async def test_it_holds_up_no_merge_and_starts_over_after_one(follower):
    async with follower.running():
        await edit(follower, "p1", a="two\n")
        await started(follower)
        with checkout_lock.locked(follower.path, alone=True):
            pass
        await follower.leader.deliver(CHECK_AFTER_MERGE)
        await started(follower, 2)
        go(follower, "false")
        await follower.leader.report(Card)

        go(follower)
        await follower.leader.deliver(CHECK_AFTER_MERGE)
        assert (await follower.leader.report(Card, 2)).is_quiet and not follower.leader.received(Notice)
        assert states(follower) == [("current", False), ("outdated", False), ("current", True)]


async def test_one_under_which_a_commit_changed_files_is_run_again_once(follower):
    add_identity(follower.path)
    go(follower, "echo more >> a; git commit -qam More")
    async with follower.running():
        assert "passed" in (await act(follower, CHECK)).text and len(runs(follower)) == 2


async def test_stop_ends_it_for_good_but_stops_a_turn_that_has_begun_since(follower):
    async with follower.running():
        await edit(follower, "p1", a="two\n")
        await started(follower)
        await follower.leader.deliver(Prompt("p2", "hold"), StopCommand("p2"))
        assert (await follower.leader.ending("p2")).outcome is TurnOutcome.STOPPED
        await started(follower, 2)
        await follower.leader.deliver(StopCommand("p2"))

        assert "The check was stopped" in (await follower.leader.report(Card)).text
        assert states(follower) == [("abandoned", False)]
        assert not (await follower.ask("p3", "talk")).check_follows
        await follower.hold("p4")
        await follower.leader.deliver(StopCommand("p4"))
        assert (await follower.leader.ending("p4")).outcome is TurnOutcome.STOPPED


async def test_a_prompt_waits_for_one_that_was_asked_for_and_outlives_its_stop(tmp_path):
    follower = Follower(tmp_path, check=GATED)  # It is outside git.
    async with follower.running():
        await follower.leader.deliver(CHECK)
        await started(follower)
        await follower.leader.deliver(Prompt("p1", "hello"))
        assert "waits for the check" in (await follower.leader.report(Notice)).text
        assert "already running" in (await act(follower, CHECK)).text and not follower.runner.heard
        await follower.leader.deliver(StopCommand("p1"))

        assert (await follower.leader.ending("p1")).outcome is TurnOutcome.ANSWERED


async def test_one_that_is_asked_for_during_a_turn_follows_it(tmp_path):
    follower = Follower(tmp_path, check="exit 3")
    async with follower.running():
        await follower.hold("p1")
        assert "as soon as" in (await act(follower, CHECK)).text
        follower.runner.released.set()
        assert "printed nothing, and its status was 3" in (await follower.leader.report(Card)).text

        await follower.ask("p2", "with no checkpoint, this may have changed anything")
        assert states(follower) == [("current", False), ("outdated", False)]


async def test_a_drain_leaves_an_automatic_one_to_the_next_follower_and_waits_for_another(follower):
    (requested := asyncio.Event()).set()
    async with follower.running():
        await edit(follower, "p1", a="two\n")
        await started(follower)
        await wait_until_drained(follower.home, follower.turns, requested)
        assert not follower.leader.received(Card)
    async with follower.running():
        await started(follower, 2)
        await act(follower, CHECK)
        draining = asyncio.create_task(wait_until_drained(follower.home, follower.turns, requested))
        await act(follower, GitAction("diff"))
        go(follower)
        await draining
        assert not (await follower.leader.report(Card)).is_quiet and len(runs(follower)) == 2


async def test_one_that_no_follower_outlives_is_given_up(follower):
    async with follower.running():
        await edit(follower, "p1", a="two\n")
        await started(follower)
    async with follower.running():
        await started(follower, 2)
    async with follower.running():
        assert "cut short twice" in (await follower.leader.report(Notice)).text
        await follower.leader.report(CheckEnded)
        assert states(follower) == [("abandoned", False)] and len(runs(follower)) == 2


async def test_the_time_limit_fails_it_and_a_slow_one_says_that_it_runs(follower, monkeypatch):
    monkeypatch.setattr(command_slot, "_SLOW_S", 0)
    follower.check_timeout = 0.1
    async with follower.running():
        await follower.leader.deliver(CHECK)
        assert "check_timeout" in (await follower.leader.report(Card)).text
        assert states(follower) == [("current", False)]
        assert follower.leader.received(Notice) == [
            Notice("⏳ Running the check. /stop ends it.", is_interim=True)
        ]


async def test_a_verdict_goes_with_its_command_and_old_changes_need_no_new_one(follower):
    go(follower, "false")
    async with follower.running():
        await act(follower, CHECK)
    follower._plan = replace(follower._plan, check="")
    async with follower.running():
        assert 'check = "make test"' in (await act(follower, CHECK)).text
        await until(lambda: ("outdated", False) in states(follower), "the verdict to go")
        assert not (await edit(follower, "p1", a="two\n")).check_follows
    follower._plan = replace(follower._plan, check=GATED)
    async with follower.running():
        assert not (await follower.ask("p2", "talk")).check_follows


async def test_a_leader_without_cards_gets_a_notice(follower):
    follower.leader.capabilities -= {capabilities.CARDS}
    go(follower, "echo broken; false")
    async with follower.running():
        await edit(follower, "p1", a="two\n")
        assert (await follower.leader.report(Notice)).text.endswith("\n\nbroken")
        assert not follower.leader.received(Card | CheckEnded)
