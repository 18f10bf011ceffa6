"""The turn loop's rules: order, starting at most once, stops, session replacement and failures."""

import asyncio

import pytest

from tests.follower.fakes import TOKEN, Follower, until
from topicbus_follower import running_turn
from topicbus_follower.runners.base import KeptAgent, OptionKind, TurnResult
from topicbus_protocol.items import (
    MAX_ANSWER_BYTES,
    AgentState,
    Configure,
    Ended,
    ListOrSetOption,
    MoveAhead,
    Notice,
    Option,
    OptionsListed,
    Prompt,
    ReplaceSession,
    SessionReplaced,
    SkipPrompt,
    Started,
    StopTurn,
    TooLate,
    TurnOutcome,
)
from topicbus_shared.base.errors import Rejected, StoreError
from topicbus_shared.journal import turn_queue


async def test_prompts_run_one_at_a_time_in_the_order_sent(tmp_path):
    async with Follower(tmp_path).running() as follower:
        await follower.leader.deliver(Prompt("a", "one"), Prompt("b", "two"))
        assert (await follower.ask("c", "three")).text == "echo: three"

    steps = [(type(report), report.prompt_id) for report in follower.leader.reports]
    assert steps == [(kind, prompt_id) for prompt_id in "abc" for kind in (Started, Ended)]


async def test_a_prompt_that_is_moved_ahead_runs_next(tmp_path):
    async with Follower(tmp_path).running() as follower:
        await follower.hold("a")
        await follower.leader.deliver(Prompt("b", "two"), Prompt("c", "three"), MoveAhead("c"))
        follower.runner.released.set()
        await follower.leader.ending("b")

    assert follower.runner.heard == ["hold", "three", "two"]


async def test_a_start_is_committed_before_the_agent_hears_of_it(tmp_path):
    async def check_journal(prompt, host):
        return TurnResult(TurnOutcome.ANSWERED, str(turn_queue.is_running(follower.db.read, prompt.id)))

    async with Follower(tmp_path).running() as follower:
        follower.runner.script = check_journal
        await follower.ask("first", "")
        # An idle loop starts "early" in the commit that admits it, and "queued" in a commit of its own.
        await follower.leader.deliver(Prompt("early", ""), Prompt("queued", ""))
        await follower.leader.ending("queued")

    assert [ended.text for ended in follower.leader.received(Ended)] == ["True"] * 3


async def test_a_runner_that_obeys_a_stop_keeps_its_answer_and_is_closed_if_it_keeps_no_agent(tmp_path):
    async with Follower(tmp_path).running() as follower:
        follower.runner.on_cancel = follower.runner.released.set
        await follower.hold("a")
        await follower.leader.deliver(StopTurn("a"))
        ended = await follower.leader.ending("a")

    assert (ended.outcome, ended.text, follower.runner.times_closed) == (TurnOutcome.STOPPED, "echo: hold", 1)


@pytest.mark.parametrize("obeys", [True, False])
async def test_a_kept_agent_is_spared_only_if_it_obeys_a_stop(tmp_path, monkeypatch, obeys):
    monkeypatch.setattr(running_turn, "_STOP_GRACE_S", 30 if obeys else 0.01)
    async with Follower(tmp_path).running() as follower:
        follower.runner.on_cancel = follower.runner.released.set if obeys else lambda: None
        await follower.hold("a")
        monkeypatch.setattr(type(follower.runner), "kept_agent", KeptAgent(0, 1, 2))
        await follower.leader.deliver(StopTurn("a"))
        ended = await follower.leader.ending("a")

    remark = "The agent did not stop when asked, so it was ended with any background jobs."
    assert (ended.detail, follower.runner.times_closed) == (("", 0) if obeys else (remark, 1))


@pytest.mark.parametrize("on_cancel", [lambda: None, None], ids=["ignores it", "cannot be asked"])
async def test_an_agent_that_does_not_obey_a_stop_is_ended(tmp_path, monkeypatch, on_cancel):
    monkeypatch.setattr(running_turn, "_STOP_GRACE_S", 0.01)
    async with Follower(tmp_path).running() as follower:
        follower.runner.on_cancel = on_cancel
        await follower.hold("a")
        await follower.leader.deliver(StopTurn("a"))
        ended = await follower.leader.ending("a")

        assert (ended.outcome, ended.text, follower.runner.times_closed) == (TurnOutcome.STOPPED, "so far", 1)
        assert (await follower.ask("b", "next")).outcome is TurnOutcome.ANSWERED


async def test_a_turn_that_is_stopped_before_it_begins_never_reaches_the_agent(tmp_path):
    async with Follower(tmp_path).running() as follower:
        follower.turns.running.stop("a")  # As when the stop is admitted just after the start's commit.

        assert (await follower.ask("a", "one")).outcome is TurnOutcome.STOPPED
        assert follower.runner.heard == []


async def test_a_late_stop_does_not_hit_the_next_turn(tmp_path):
    async with Follower(tmp_path).running() as follower:
        await follower.ask("a", "one")
        await follower.hold("b")
        follower.turns.running.stop("a")  # One that was admitted as its turn ended,
        await follower.leader.deliver(StopTurn("a"))  # and one that was admitted afterwards.
        follower.runner.released.set()

        assert (await follower.leader.ending("b")).outcome is TurnOutcome.ANSWERED
        assert follower.leader.received(TooLate) == [TooLate("a")]


@pytest.mark.parametrize("change", [SkipPrompt, StopTurn])
async def test_skipping_a_waiting_prompt_leaves_the_running_turn_alone(tmp_path, change):
    async with Follower(tmp_path).running() as follower:
        await follower.hold("a")
        await follower.leader.deliver(Prompt("b", "two"), Prompt("c", "three"), change("b"))
        follower.runner.released.set()
        await follower.leader.ending("c")

    outcomes = {ended.prompt_id: ended.outcome for ended in follower.leader.received(Ended)}
    assert outcomes == {"a": TurnOutcome.ANSWERED, "b": TurnOutcome.SKIPPED, "c": TurnOutcome.ANSWERED}
    assert follower.runner.heard == ["hold", "three"]


async def test_replacing_the_session_stops_the_turn_before_the_next_one_starts(tmp_path):
    async with Follower(tmp_path).running() as follower:
        await follower.host.remember(OptionKind.SESSION, "old")
        await follower.hold("a")
        await follower.leader.deliver(Prompt("b", "two"), ReplaceSession("replacement", "other"))
        await follower.leader.ending("b")

        assert follower.leader.reports[:5] == [
            AgentState(session="old"),
            Started("a"),
            Ended("a", TurnOutcome.STOPPED, detail="Its session was replaced."),
            SessionReplaced("replacement"),
            Started("b"),
        ]
        assert (follower.host.recall(OptionKind.SESSION), follower.runner.times_closed) == ("other", 1)


async def test_a_turn_that_a_crash_cut_short_is_not_run_again(tmp_path):
    follower = Follower(tmp_path)
    async with follower.running():
        await follower.hold("a")
        await follower.leader.deliver(Prompt("b", "two"))
    async with follower.running():
        await follower.leader.ending("b")

    assert await follower.leader.ending("a") == Ended(
        "a", TurnOutcome.INTERRUPTED, detail="Its follower died."
    )
    assert follower.runner.heard == ["hold", "two"]


async def test_closing_ends_the_agent_and_interrupts_its_turn(tmp_path):
    async with Follower(tmp_path).running() as follower:
        await follower.hold("a")
        follower.turn_loop_task.cancel()
        await asyncio.wait([follower.turn_loop_task])
        await follower.turns.close()
        ended = await follower.leader.ending("a")

    assert (ended.outcome, ended.detail) == (TurnOutcome.INTERRUPTED, "Its follower was stopped.")
    assert follower.runner.times_closed == 1


async def test_a_paused_queue_keeps_its_prompts_until_it_is_resumed(tmp_path):
    async with Follower(tmp_path).running() as follower:
        await follower.leader.deliver(Configure(paused=True), Prompt("a", "one"), Prompt("b", "two"))
        await follower.leader.deliver(SkipPrompt("a"))  # Too late, had "a" started.
        await follower.leader.deliver(Configure(paused=False))
        await follower.leader.ending("b")

    assert follower.runner.heard == ["two"]


async def test_no_turn_starts_while_a_git_action_pauses_the_loop(tmp_path):
    async with Follower(tmp_path).running() as follower:
        await follower.leader.deliver(Configure())  # By its acknowledgement, the loop is running.
        async with follower.turns.hold_turns():
            await follower.leader.deliver(Prompt("a", "one"), Prompt("b", "two"))
            await follower.leader.deliver(SkipPrompt("a"))  # Too late, had "a" started.
        await follower.leader.ending("b")

    assert follower.runner.heard == ["two"]


async def test_the_loop_cannot_be_paused_during_a_turn(tmp_path):
    async with Follower(tmp_path).running() as follower:
        await follower.hold("a")
        with pytest.raises(Rejected, match="The agent is at work"):
            async with follower.turns.hold_turns():
                pass


async def test_an_over_long_answer_is_cut_between_characters_and_saved_whole(tmp_path):
    answer = "x" + "é" * (MAX_ANSWER_BYTES // 2)

    async def talk(prompt, host):
        return TurnResult(TurnOutcome.ANSWERED, answer)

    async with Follower(tmp_path).running() as follower:
        follower.runner.script = talk
        ended = await follower.ask("a", "one")

    saved = follower.state_directory / "answer-a.md"
    assert ended.detail == f"The answer is cut at 1 MiB. All of it is in {saved}"
    assert (ended.text, saved.read_text()) == (answer[:-1], answer)


async def test_an_unexpected_error_fails_only_its_own_turn(tmp_path):
    async def fail(prompt, host):
        raise ValueError(f"bad {TOKEN}")

    async with Follower(tmp_path).running() as follower:
        follower.runner.script = fail
        ended = await follower.ask("a", "one")
        follower.runner.script = None

        assert (ended.outcome, ended.detail) == (TurnOutcome.FAILED, "Unexpected ValueError: bad <token>")
        assert follower.runner.times_closed == 1
        assert (await follower.ask("b", "two")).outcome is TurnOutcome.ANSWERED


async def test_a_broken_journal_stops_the_loop(tmp_path):
    async def fail(prompt, host):
        raise StoreError("damaged")

    with pytest.raises(StoreError, match="damaged"):
        async with Follower(tmp_path).running() as follower:
            follower.runner.script = fail
            await follower.ask("a", "one")


async def test_a_running_turn_sends_its_progress(tmp_path, monkeypatch):
    monkeypatch.setattr(running_turn, "_PROGRESS_INTERVAL_S", 0.001)
    async with Follower(tmp_path).running() as follower:
        await follower.hold("a")
        await until(lambda: follower.leader.progress, "progress")

    assert [(sent.prompt_id, sent.text) for sent in follower.leader.progress] == [("a", "so far")]


async def test_an_agent_option_is_set_without_waiting_for_the_turn(tmp_path):
    async def set_option(request, host):
        return request.value, [Option("big", "Big")]

    async with Follower(tmp_path).running() as follower:
        follower.runner.list_or_set_option = set_option
        await follower.hold("a")
        await follower.leader.deliver(ListOrSetOption("model", "big"))

        listed = await follower.leader.report(OptionsListed)
        assert listed == OptionsListed("model", (Option("big", "Big"),), "big", was_set=True)


async def test_a_runner_without_options_says_so(tmp_path):
    async with Follower(tmp_path).running() as follower:
        await follower.leader.deliver(ListOrSetOption("mode"))

        assert await follower.leader.report(Notice) == Notice("Only an ACP agent has a mode to choose.")
