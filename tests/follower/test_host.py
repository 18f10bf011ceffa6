"""What a runner gets from its host: approvals, notices and remembered values."""

import pytest

from tests.follower.fakes import TOKEN, Follower
from topicbus_follower.runners.base import TooLongToShow, TurnResult
from topicbus_protocol.capabilities import SUPPORTED, WHOLE_APPROVALS
from topicbus_protocol.items import (
    MAX_APPROVAL_CHARS,
    MAX_OPTIONS,
    ApprovalAnswer,
    ApprovalAsked,
    Ended,
    Notice,
    Option,
    Prompt,
    SkipPrompt,
    Started,
    StopTurn,
    TurnOutcome,
)

OPTIONS = (Option("yes", "Allow", "allow_once"), Option("no", "Reject", "reject_once"))
TOO_LATE = Notice("That answer came too late: the agent no longer waits for it.")


async def open_approval(follower, title="Edit a?", detail="", options=OPTIONS):
    """Starts the turn "a", which asks for an approval and answers with the option that was chosen."""

    async def ask(prompt, host):
        answer = await host.ask(title, detail, options)
        return TurnResult(TurnOutcome.ANSWERED, answer.option_id if answer else "unanswered")

    follower.runner.script = ask
    await follower.leader.deliver(Prompt("a", "one"))
    return await follower.leader.report(ApprovalAsked)


async def test_an_approval_belongs_to_its_turn_and_gets_the_user_s_answer(tmp_path):
    async with Follower(tmp_path).running() as follower:
        asked = await open_approval(follower)
        await follower.leader.deliver(ApprovalAnswer(asked.request_id, "no"))

        assert (asked.prompt_id, asked.title, asked.options) == ("a", "Edit a?", OPTIONS)
        assert (await follower.leader.ending("a")).text == "no"


async def test_only_the_first_of_two_answers_counts(tmp_path):
    async with Follower(tmp_path).running() as follower:
        asked = await open_approval(follower)
        await follower.leader.deliver(*(ApprovalAnswer(asked.request_id, name) for name in ("no", "yes")))

        assert (await follower.leader.ending("a")).text == "no"
        assert follower.leader.received(Notice) == [TOO_LATE]


async def test_a_stop_ends_the_approval_and_a_later_answer_is_too_late(tmp_path):
    async with Follower(tmp_path).running() as follower:
        follower.runner.on_cancel = lambda: None
        asked = await open_approval(follower)
        await follower.leader.deliver(StopTurn("a"))
        ended = await follower.leader.ending("a")
        await follower.leader.deliver(ApprovalAnswer(asked.request_id, "yes"))

        assert (ended.outcome, ended.text) == (TurnOutcome.STOPPED, "unanswered")
        assert await follower.leader.report(Notice) == TOO_LATE


async def test_skipping_another_prompt_leaves_the_approval_open(tmp_path):
    async with Follower(tmp_path).running() as follower:
        asked = await open_approval(follower)
        await follower.leader.deliver(Prompt("b", "two"), SkipPrompt("b"))
        await follower.leader.deliver(ApprovalAnswer(asked.request_id, "yes"))

        assert (await follower.leader.ending("a")).text == "yes"


async def test_an_open_approval_is_asked_again_of_the_next_leader(tmp_path):
    async with Follower(tmp_path).running() as follower:
        asked = await open_approval(follower)
        follower.leader.drop_connection()

        assert await follower.leader.report(ApprovalAsked, 2) == asked
        await follower.leader.deliver(ApprovalAnswer(asked.request_id, "yes"))
        assert (await follower.leader.ending("a")).text == "yes"


async def test_nothing_is_asked_between_turns(tmp_path):
    async with Follower(tmp_path).running() as follower:
        await follower.ask("a", "one")
        assert await follower.host.ask("Edit a?", "", OPTIONS) is None
        await follower.ask("b", "two")

    assert follower.leader.received(ApprovalAsked) == []


async def test_an_approval_is_made_safe_to_send(tmp_path):
    options = [Option(str(number), TOKEN) for number in range(MAX_OPTIONS + 1)]
    async with Follower(tmp_path).running() as follower:
        asked = await open_approval(follower, f"Use {TOKEN} \ud800", "x" * 5000, options)

    assert asked.title == "Use <token> ?"
    assert asked.detail == "x" * 5000
    assert [option.name for option in asked.options] == ["<token>"] * MAX_OPTIONS


@pytest.mark.parametrize(("length", "notices"), [(3000, 0), (3001, 1)])
async def test_what_an_older_leader_would_cut_goes_first_as_a_notice_and_only_once(tmp_path, length, notices):
    follower = Follower(tmp_path)
    follower.leader.capabilities = SUPPORTED - {WHOLE_APPROVALS}
    async with follower.running():
        await open_approval(follower, detail="x" * length)
        follower.leader.drop_connection()
        await follower.leader.report(ApprovalAsked, 2)

    assert list(map(type, follower.leader.reports[1:])) == [Notice] * notices + [ApprovalAsked] * 2
    assert all("x" * length in notice.text for notice in follower.leader.received(Notice))


@pytest.mark.parametrize(("lacks", "length"), [(set(), MAX_APPROVAL_CHARS), ({WHOLE_APPROVALS}, 20_000)])
async def test_an_approval_that_is_too_long_to_show_is_refused_and_the_user_told(tmp_path, lacks, length):
    async def ask(prompt, host):
        with pytest.raises(TooLongToShow):
            await host.ask("Edit a?", "x" * length, OPTIONS)
        return TurnResult(TurnOutcome.ANSWERED, "refused")

    follower = Follower(tmp_path)
    follower.leader.capabilities, follower.runner.script = SUPPORTED - lacks, ask
    async with follower.running():
        assert (await follower.ask("a", "one")).text == "refused"

    [notice] = follower.leader.received(Notice)
    assert f"at most {length:,}" in notice.text and ("Upgrade" in notice.text) == bool(lacks)
    assert follower.leader.received(ApprovalAsked) == []


async def test_a_notice_is_reported_ahead_of_its_turn_s_answer(tmp_path):
    async def notify(prompt, host):
        host.notify("nearly there")
        return TurnResult(TurnOutcome.ANSWERED, "done")

    async with Follower(tmp_path).running() as follower:
        follower.runner.script = notify
        await follower.ask("a", "one")

    assert [type(report) for report in follower.leader.reports] == [Started, Notice, Ended]


async def test_a_value_is_recalled_after_a_restart_but_not_by_another_agent(tmp_path):
    follower = Follower(tmp_path)
    async with follower.running():
        await follower.host.remember("model", "big")
    async with follower.running():
        assert follower.host.recall("model") == "big"
        follower.runner.identity = "another agent"
        assert follower.host.recall("model") == ""
