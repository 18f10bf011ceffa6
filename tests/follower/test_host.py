"""What a runner gets from its host: approvals, notices and remembered values."""

from tests.follower.fakes import TOKEN, Follower
from topicbus_follower.runners.base import TurnResult
from topicbus_protocol.items import (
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
    assert asked.detail == "x" * 2800 + "\n… and 2,200 more characters"
    assert [option.name for option in asked.options] == ["<token>"] * MAX_OPTIONS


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
