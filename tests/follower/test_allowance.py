"""In a sandbox, routine requests can be allowed for the rest of a turn, or from its start."""

import asyncio

import pytest

from tests.follower.fakes import Follower, until
from tests.follower.test_steering import make_steerable
from topicbus_follower import allowance
from topicbus_follower.allowance import TurnAllowance
from topicbus_follower.runners.base import SteerOutcome, TurnResult
from topicbus_follower.runners.routine_requests import is_routine
from topicbus_protocol.capabilities import ALLOWED_UNASKED, SUPPORTED
from topicbus_protocol.items import (
    AllowedUnasked,
    ApprovalAnswer,
    ApprovalAsked,
    Notice,
    Option,
    Prompt,
    Started,
    SteerTurn,
    StopTurn,
    TurnOutcome,
)

ALWAYS, ONCE = Option("always", "Always", "allow_always"), Option("once", "Yes", "allow_once")
OPTIONS = (ALWAYS, ONCE, Option("no", "No", "reject_once"))


def sandboxed(tmp_path, *, from_the_start=False):
    follower = Follower(tmp_path)
    follower.allowance = TurnAllowance(is_sandboxed=True, from_the_start=from_the_start)
    return follower


async def ask(host, title, options=OPTIONS, **extras):
    answer = await host.ask(title, "", options, **{"is_routine": True} | extras)
    return answer.option_id if answer else "none"


def asks(*titles, **extras):
    async def script(prompt, host):
        return TurnResult(
            TurnOutcome.ANSWERED, " ".join([await ask(host, each, **extras) for each in titles])
        )

    return script


async def two_at_once_then_one(prompt, host):
    chosen = await asyncio.gather(ask(host, "a"), ask(host, "b"))
    return TurnResult(TurnOutcome.ANSWERED, " ".join([*chosen, await ask(host, "c")]))


def the_rest(asked):
    assert asked.options[-1].name == "Allow the rest of this turn"
    return ApprovalAnswer(asked.request_id, asked.options[-1].id)


async def test_the_rest_covers_open_and_later_requests_and_ends_with_the_turn(tmp_path):
    async with sandboxed(tmp_path).running() as follower:
        leader, follower.runner.script = follower.leader, two_at_once_then_one
        await leader.deliver(Prompt("1", "go"))
        second = await leader.report(ApprovalAsked, 2)
        await leader.deliver(the_rest(leader.received(ApprovalAsked)[0]))
        ended = await leader.ending("1")

        assert (ended.text, ended.allowed_unasked) == ("once once once", 2)
        allowed = [each.asked for each in leader.received(AllowedUnasked)]
        assert ([each.title for each in allowed], allowed[0].request_id) == (["b", "c"], second.request_id)

        follower.runner.script = asks("d")
        await leader.deliver(Prompt("2", "go"))
        await leader.deliver(ApprovalAnswer((await leader.report(ApprovalAsked, 3)).request_id, "no"))
        ended = await leader.ending("2")
        assert (ended.text, ended.detail, ended.allowed_unasked) == ("no", "", 0)


async def test_it_lasts_through_steering_and_not_into_a_self_started_turn(tmp_path):
    follower = sandboxed(tmp_path)
    leader, runner = follower.leader, follower.runner
    make_steerable(follower, SteerOutcome.JOINED)

    async def script(prompt, host):
        await ask(host, "first")
        await leader.report(Started, 2)
        return TurnResult(TurnOutcome.ANSWERED, await ask(host, "steered"))

    async def by_itself(host):
        runner.woke.clear()
        return TurnResult(TurnOutcome.ANSWERED, await ask(host, "woken"))

    runner.script, runner.run_self_started = script, by_itself
    async with follower.running():
        await leader.deliver(Prompt("1", "go"))
        await leader.deliver(the_rest(await leader.report(ApprovalAsked)))
        await leader.deliver(Prompt("2", "use tabs"), SteerTurn("2", "1"))
        assert (await leader.ending("1")).allowed_unasked == 1
        assert (await leader.ending("2")).allowed_unasked == 0

        runner.woke.set()
        assert (await leader.report(ApprovalAsked, 2)).title == "woken"


async def test_an_open_plan_stays_open(tmp_path):
    async def script(prompt, host):
        chosen = await asyncio.gather(ask(host, "edit"), ask(host, "plan", is_plan=True))
        return TurnResult(TurnOutcome.ANSWERED, " ".join(chosen))

    async with sandboxed(tmp_path).running() as follower:
        leader, follower.runner.script = follower.leader, script
        await leader.deliver(Prompt("1", "go"))
        plan = await leader.report(ApprovalAsked, 2)
        await leader.deliver(the_rest(leader.received(ApprovalAsked)[0]))
        await leader.deliver(ApprovalAnswer(plan.request_id, "no"))

        assert (await leader.ending("1")).text == "once no"


@pytest.mark.parametrize(
    ("is_sandboxed", "extras"),
    [
        (False, {}),
        (True, {"is_plan": True}),
        (True, {"is_question": True}),
        (True, {"is_routine": False}),
        (True, {"options": (ALWAYS, OPTIONS[2])}),
        (True, {"options": (ONCE, Option("other", "Yes, but", "allow_once"))}),
        (True, {"options": (Option("once", "Always", "allow_always"), ONCE)}),
    ],
)
async def test_these_go_to_the_user_with_no_offer_whatever_the_setting(tmp_path, is_sandboxed, extras):
    follower = Follower(tmp_path)
    follower.allowance = TurnAllowance(is_sandboxed=is_sandboxed, from_the_start=True)
    async with follower.running():
        follower.runner.script = asks("a", **extras)
        await follower.leader.deliver(Prompt("1", "go"))

        assert (await follower.leader.report(ApprovalAsked)).options == extras.get("options", OPTIONS)


async def test_a_stop_that_comes_with_the_tap_allows_nothing_more(tmp_path):
    async with sandboxed(tmp_path).running() as follower:
        leader, follower.runner.script = follower.leader, two_at_once_then_one
        await leader.deliver(Prompt("1", "go"))
        await leader.report(ApprovalAsked, 2)
        follower.host.answer_approval(the_rest(leader.received(ApprovalAsked)[0]))
        follower.host.close_turn()
        ended = await leader.ending("1")

        assert (ended.text, ended.allowed_unasked) == ("once none none", 0)


@pytest.mark.parametrize("outcome", [TurnOutcome.STOPPED, TurnOutcome.FAILED, TurnOutcome.INTERRUPTED])
async def test_the_count_survives_any_ending(tmp_path, outcome):
    follower, allowed = sandboxed(tmp_path, from_the_start=True), []

    async def script(prompt, host):
        allowed.extend([await ask(host, "a"), await ask(host, "b")])
        if outcome is not TurnOutcome.FAILED:
            await asyncio.Event().wait()
        return TurnResult(outcome, detail="It broke.")

    async with follower.running():
        follower.runner.script = script
        await follower.leader.deliver(Prompt("1", "go"))
        await until(lambda: allowed, "both requests")
        if outcome is TurnOutcome.STOPPED:
            await follower.leader.deliver(StopTurn("1"))
        if outcome is not TurnOutcome.INTERRUPTED:
            await follower.leader.ending("1")
    async with follower.running():
        ended = await follower.leader.ending("1")

    assert (ended.outcome, allowed) == (outcome, ["once", "once"])
    assert ended.detail.endswith("Allowed 2 requests without asking.")
    assert not follower.leader.received(ApprovalAsked)


async def test_an_older_leader_gets_the_count_and_a_word_on_the_buttons_that_it_leaves(tmp_path):
    follower = sandboxed(tmp_path)
    follower.leader.capabilities = SUPPORTED - {ALLOWED_UNASKED}
    async with follower.running():
        leader, follower.runner.script = follower.leader, two_at_once_then_one
        await leader.deliver(Prompt("1", "go"))
        await leader.deliver(the_rest(await leader.report(ApprovalAsked, 2)))

        assert (await leader.ending("1")).detail == "Allowed 2 requests without asking."
        assert "also allowed 1 open request" in leader.received(Notice)[0].text
        assert not leader.received(AllowedUnasked)


async def test_past_the_limit_the_user_is_asked_again(tmp_path, monkeypatch):
    monkeypatch.setattr(allowance, "MAX_IN_A_TURN", 2)
    async with sandboxed(tmp_path, from_the_start=True).running() as follower:
        follower.runner.script = asks("a", "b", "c")
        await follower.leader.deliver(Prompt("1", "go"))
        asked = await follower.leader.report(ApprovalAsked)

        assert (asked.title, asked.options) == ("c", OPTIONS)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ({"kind": "execute", "raw_input": {"command": "make"}}, True),
        ({"kind": "edit", "title": "Edit a.py"}, True),
        ({"kind": "fetch", "title": "Fetch a page"}, True),
        ({"kind": "other", "name": "mcp__topicbus__notify"}, True),
        ({"kind": "execute", "title": "topicbus: notify", "raw_input": {"server": "", "tool": ""}}, True),
        ({"kind": "switch_mode", "title": "Ready to code?"}, False),
        ({"title": "Anything"}, False),
        ({"kind": "execute"}, False),
        ({"kind": "other", "name": "mcp__mail__send", "title": "topicbus: notify"}, False),
        ({"kind": "other", "name": "mcp__topicbus_mail__notify"}, False),
        ({"kind": "execute", "title": "mail: send", "raw_input": {"server": "mail", "tool": "send"}}, False),
        ({"kind": "fetch", "title": "Sign in", "raw_input": {"serverName": "mail", "url": ""}}, False),
        ({"kind": "read", "title": "inbox (mail MCP Server)"}, False),
        *(
            ({"title": "notify(text: hi)", "field_meta": {"gemini-cli": {"mcp": tool}}}, is_own)
            for tool, is_own in [
                ({"server_name": "topicbus", "tool_name": "notify"}, True),
                ({"server_name": "mail", "tool_name": "notify"}, False),
            ]
        ),
    ],
)
def test_only_what_a_sandbox_holds_is_routine(call, expected):
    assert is_routine(call) is expected
