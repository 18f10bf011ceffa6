"""An agent's running totals become each turn's own tokens and cost, and nothing counts twice."""

import asyncio
import json
import os

import pytest
from acp.connection import StreamDirection, StreamEvent

from tests.follower.fakes import Follower, until
from topicbus_follower import usage_recorder
from topicbus_follower.runners.acp_usage import UsageMeter
from topicbus_follower.runners.base import TurnResult
from topicbus_follower.runners.dialects.base import Dialect
from topicbus_follower.runners.dialects.claude import Claude
from topicbus_follower.runners.dialects.gemini import Gemini
from topicbus_protocol.items import Prompt, ReplaceSession, Spent, Started, StopTurn, TurnOutcome
from topicbus_protocol.messages import Ack
from topicbus_shared.journal import spending
from topicbus_shared.journal.spending import SessionTotal, UsedSince

SESSION = "97264c08-a4ae-4df9-bce2-facfca951fc4"


def total(amount, used=1):
    update = {"sessionUpdate": "usage_update", "used": used}
    return {"params": {"update": update | {"cost": {"amount": amount, "currency": "USD"}}}}


def reply(tokens):
    return {"id": 1, "result": {"usage": {"totalTokens": tokens}}}


def claude_result(amount, tokens=0, session=SESSION):
    result = {"type": "result", "session_id": session, "total_cost_usd": amount}
    usage = {"input_tokens": tokens, "cache_read_input_tokens": None}
    return {"method": "_claude/sdkMessage", "params": {"message": result | {"usage": usage}}}


class Metered:
    """A meter and its host."""

    def __init__(self, last=None):
        self.meter, self._last = UsageMeter(self), last
        self.used = UsedSince()

    def last_total(self, session_id):
        return self._last

    def note_usage(self, used):
        self.used = self.used.plus(used)

    def turn(self, *messages):
        self.used = UsedSince()
        self.meter.begin_turn()
        for message in messages:
            self.meter.observe(StreamEvent(StreamDirection.INCOMING, message))
        return self.used.tokens, self.used.amount


async def opened(dialect, *, is_resumed=False, last=None, home="/nonexistent"):
    agent = Metered(last)
    assert agent.turn(total(99), reply(99)) == (0, None), "a replayed history"
    await agent.meter.open(dialect, SESSION, {"HOME": str(home)}, is_resumed=is_resumed)
    return agent


async def test_only_the_rise_of_a_total_counts():
    agent = await opened(Dialect())

    assert agent.turn(total(0), reply(5)) == (5, None)
    assert agent.turn(total(1), total(3), reply(7)) == (7, 3)
    assert agent.turn(total(4), reply(7), total(4), reply(7)) == (7, 1), "a steered turn has two replies"
    assert agent.turn(total(2)) == (0, 2), "it has started again"
    for wild in (float("nan"), float("inf"), -1, 10**400, "3", None):
        assert agent.turn(total(wild), reply(-1)) == (0, None)
    assert agent.turn(total(2.5)) == (0, 0.5)


@pytest.mark.parametrize(("last", "cost"), [(10, 2), (None, None)])
async def test_a_resumed_session_s_history_is_not_charged(last, cost):
    agent = await opened(Dialect(), is_resumed=True, last=last)

    assert [agent.turn(total(12)), agent.turn(total(13))] == [(0, cost), (0, 1)]


@pytest.mark.parametrize(
    ("saved", "last", "told", "cost"),
    [
        ([4, 10], 10, 11, 1),  # It exited.
        ([4], 10, 5, 1),  # It was killed.
        ([4], 10, 12, 8),
        ([], 10, 1, 1),
        ([12], 10, 13, 3),  # It exited in a turn, whose cost it never told.
        ([50], None, 51, 1),  # From /sessions.
        (None, 10, 11, 1),  # Its transcript is out of reach.
        (None, 10, 5, None),
    ],
)
async def test_claude_resumes_from_the_total_that_it_saved(tmp_path, saved, last, told, cost):
    (folder := tmp_path / ".claude/projects/api").mkdir(parents=True)
    if saved is None:
        os.mkfifo(folder / f"{SESSION}.jsonl")
    else:
        entries = [{"type": "cost-state", "sessionId": SESSION, "totalCostUSD": each} for each in saved]
        entries.append({"type": "user", "result": {"type": "cost-state", "totalCostUSD": 7}})
        lines = [json.dumps(entry, separators=(",", ":")) for entry in entries]
        (folder / f"{SESSION}.jsonl").write_text("\n".join(lines))
    agent = await opened(Claude(), is_resumed=True, last=last, home=tmp_path)

    assert agent.turn(claude_result(told, 12), total(told), reply(12)) == (12, cost)


async def test_claude_s_turns_without_a_reply_count_and_a_cleared_context_starts_from_0():
    agent = await opened(Claude())

    assert agent.turn(claude_result(2, 12), total(2)) == (12, 2)
    assert agent.turn(claude_result(3, 1), claude_result(5, 2, "cleared"), total(5), reply(3)) == (3, 6)
    assert agent.used.total == SessionTotal("cleared", 5)


async def test_gemini_s_calls_count_once_with_or_without_a_reply():
    agent, calls = await opened(Gemini()), [total(0, used=12)] * 2

    assert agent.turn(*calls) == agent.turn(*calls, reply(24)) == (24, None)


def dollar(number):
    return UsedSince(10, 1.0, "USD", SessionTotal(SESSION, number))


@pytest.fixture
def follower(tmp_path):
    """Each turn spends three dollars. One whose prompt is "hold" then waits."""

    async def script(prompt, host):
        for _ in range(3):
            host.note_usage(dollar((host.last_total(SESSION) or 0) + 1))
        if prompt.text == "hold":
            await asyncio.Event().wait()
        return TurnResult(TurnOutcome.ANSWERED, "done")

    follower = Follower(tmp_path)
    follower.runner.script = script
    return follower


@pytest.mark.parametrize("cut", [StopTurn("a"), ReplaceSession("new"), "crash"])
async def test_a_turn_that_is_cut_short_reports_what_it_used_and_the_next_does_not(follower, cut):
    async with follower.running():
        await follower.hold("a")
        await until(lambda: spending.last_total(follower.db.read) == SessionTotal(SESSION, 3), "the write")
        if cut != "crash":
            await follower.leader.deliver(cut)
            await follower.leader.ending("a")
    async with follower.running():
        endings = [await follower.leader.ending("a"), await follower.ask("b", "go")]
        assert (follower.host.last_total(SESSION), follower.host.last_total("another")) == (6, None)

    assert [(ended.tokens, ended.spent) for ended in endings] == [(30, Spent("fake", 3, "USD"))] * 2


async def test_usage_between_turns_or_past_the_limit_of_writes_goes_to_a_turn_that_ran(follower, monkeypatch):
    monkeypatch.setattr(usage_recorder, "_MAX_WRITES", 1)
    async with follower.running():
        follower.host.note_usage(dollar(1))
        await follower.leader.deliver(Prompt("skipped", "go"), StopTurn("skipped"))

        assert (await follower.leader.ending("skipped")).spent is None
        assert (await follower.ask("a", "go")).spent.amount == 4


async def test_under_a_budget_the_next_prompt_waits_for_the_leader_s_reply(follower):
    leader = follower.leader
    leader.has_budget = leader.holds_acks = True
    async with follower.running():
        await leader.deliver(Prompt("a", "go"), Prompt("b", "go"))
        await leader.ending("a")
        await until(lambda: not follower.turns.is_agent_in_use, "the turn loop to fall idle")
        assert len(follower.runner.heard) == 1

        leader.push(Ack(len(leader.reports)))
        assert (await leader.report(Started, 2)).prompt_id == "b"


async def test_with_no_budget_it_does_not_wait(follower):
    follower.leader.holds_acks = True
    async with follower.running():
        await follower.leader.deliver(Prompt("a", "go"), Prompt("b", "go"))

        assert (await follower.leader.ending("b")).outcome == TurnOutcome.ANSWERED
