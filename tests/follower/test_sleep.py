"""When a follower puts its agent to sleep, asks to exit, and finishes a drain."""

import asyncio
import contextlib
import math
import os

import pytest

from tests.follower.fakes import FakeLeader, FakeRunner, Follower, until
from topicbus_follower import activity
from topicbus_follower.draining import wait_until_drained
from topicbus_follower.plan import FollowerPlan
from topicbus_follower.runners.acp_tasks import BackgroundTasks
from topicbus_follower.runners.base import PreparedPrompt, TurnResult
from topicbus_follower.runners.handler import HandlerRunner
from topicbus_follower.sleep import Sleep, idle_limit_s
from topicbus_protocol import capabilities
from topicbus_protocol.items import (
    AgentState,
    Configure,
    ListOrSetOption,
    OptionsListed,
    Prompt,
    TurnOutcome,
)
from topicbus_protocol.messages import AskToSleep, Goodbye
from topicbus_shared.base.waiting import background_tasks
from topicbus_shared.journal import sleep_state
from topicbus_shared.process.drain import waiting_for

SOON_S = 0.01


class Agent(FakeRunner):
    """It has a process from its first use until `close`, which lasts until `may_close` is set."""

    keeps_process = True
    can_sleep = True
    wakes_within_s = 0

    def __init__(self):
        super().__init__()
        self.events = []
        self.may_close = asyncio.Event()
        self.may_close.set()

    async def run(self, prompt, host):
        self.events.append(prompt.text)
        return await super().run(prompt, host)

    async def run_self_started(self, host):
        self.woke.clear()
        self.events.append("woke")
        return TurnResult(TurnOutcome.ANSWERED, "The job is done.")

    async def list_or_set_option(self, request, host):
        self.events.append(request.what)
        return "", []

    async def close(self):
        self.events.append("closing")
        await self.may_close.wait()
        self.events.append("closed")


class Leader(FakeLeader):
    def __init__(self):
        super().__init__()
        self.asks = []

    def send(self, message):
        if isinstance(message, AskToSleep):
            self.asks.append((message.delivery_cursor, len(self.reports)))
        else:
            super().send(message)


class System:
    """Stands for the look at the system's processes."""

    def __init__(self):
        self.jobs = {}
        self.looks = 0

    def find_jobs(self, marker, agent):
        self.looks += 1
        return dict(self.jobs)

    async def is_looked_at_again(self):
        goal = self.looks + 3
        await until(lambda: self.looks >= goal, "more looks for jobs")


@pytest.fixture
def system(monkeypatch):
    system = System()
    monkeypatch.setattr(activity, "find_jobs", system.find_jobs)
    monkeypatch.setattr(activity, "is_live", lambda process: False)  # So that each poll is a whole look.
    monkeypatch.setattr(activity, "_JOB_POLL_S", 0.002)
    return system


@pytest.fixture
def follower(tmp_path, system):
    follower = Follower(tmp_path)
    follower.leader, follower.runner = Leader(), Agent()
    return follower


@contextlib.asynccontextmanager
async def sleepy(follower, after_s=SOON_S, *, is_assigned=False):
    plan = FollowerPlan(follower.workspace, follower.runner, is_assigned=is_assigned)
    async with background_tasks(
        Sleep(follower.db, plan, follower.turns, follower.registration, after_s).run()
    ):
        yield


def start_drain(follower):
    (requested := asyncio.Event()).set()
    return asyncio.create_task(wait_until_drained(follower.home, follower.turns, requested))


async def waits_for(follower, what):
    await until(lambda: waiting_for(follower.home, os.getpid()) == what, f"a note of {what!r}")


async def falls_asleep(follower):
    def latest():
        return follower.leader.received(AgentState)[-1:]

    await until(lambda: latest() and latest()[0].asleep, "the agent to sleep")


@pytest.mark.parametrize(
    ("sleep_after", "is_archived", "may_leave_early", "limit_s"),
    [
        (1800, False, False, 1800),
        (1800, False, True, 60),
        (5, False, True, 5),
        (0, False, True, math.inf),
        (1800, True, False, 0),
        (0, True, False, 0),
    ],
)
def test_how_long_a_follower_stays_idle(sleep_after, is_archived, may_leave_early, limit_s):
    assert idle_limit_s(sleep_after, is_archived=is_archived, may_leave_early=may_leave_early) == limit_s


@pytest.mark.parametrize("delivery", [Prompt("b", "two"), ListOrSetOption("two")])
async def test_what_arrives_as_the_agent_falls_asleep_waits_until_it_is_gone(follower, delivery):
    async with follower.running():
        await follower.ask("a", "one")
        follower.runner.may_close.clear()
        async with sleepy(follower):
            await until(lambda: "closing" in follower.runner.events, "the agent to be ended")
            await follower.leader.deliver(delivery)
            await follower.leader.deliver(Configure())
            follower.runner.may_close.set()
            await follower.leader.report(AgentState, 2)

    assert follower.runner.events[:4] == ["one", "closing", "closed", "two"]
    assert [state.asleep for state in follower.leader.received(AgentState)[:2]] == [True, False]


@pytest.mark.parametrize("is_waking", [True, False])
async def test_a_prompt_does_not_overtake_the_settings_that_were_sent_before_it(follower, is_waking):
    follower.leader.backlog_end = 3 * is_waking
    async with follower.running():
        if not is_waking:
            await follower.ask("a", "one")
        await follower.leader.deliver(
            ListOrSetOption("model", "large"), ListOrSetOption("mode", "read-only"), Prompt("b", "two")
        )
        await follower.leader.ending("b")

    assert follower.runner.events[-3:] == ["model", "mode", "two"]


async def test_archiving_waits_for_the_turn_and_its_job_and_no_longer(follower, system):
    async with follower.running(), sleepy(follower, 1800):
        await follower.hold("a")
        await follower.leader.deliver(Configure(paused=True, archived=True))
        system.jobs = {"process": "vite"}
        follower.runner.released.set()
        assert (await follower.leader.ending("a")).outcome is TurnOutcome.ANSWERED
        await system.is_looked_at_again()
        assert follower.runner.events == ["hold"]

        system.jobs = {}
        await falls_asleep(follower)


async def test_an_agent_gets_time_to_wake_for_a_job_that_ended(follower, system):
    follower.runner.wakes_within_s = 600
    system.jobs = {"process": "pytest"}
    async with follower.running(), sleepy(follower):
        await follower.ask("a", "one")
        await system.is_looked_at_again()
        system.jobs = {}
        await system.is_looked_at_again()

        follower.runner.woke.set()
        await falls_asleep(follower)

    assert follower.runner.events[:3] == ["one", "woke", "closing"]


async def test_another_part_can_keep_the_follower_busy(follower):
    async with follower.running():
        with follower.turns.activity.busy("the setup"):
            draining = start_drain(follower)
            await waits_for(follower, "the setup")
        await draining

        await waits_for(follower, "")


async def test_a_drained_follower_leaves_a_late_request_to_its_successor(follower):
    async with follower.running():
        await follower.ask("a", "one")
        await follower.leader.deliver(ListOrSetOption("early"))
        await start_drain(follower)
        await follower.leader.report(OptionsListed)
        late = asyncio.create_task(follower.leader.deliver(ListOrSetOption("late")))
        await asyncio.sleep(0)
        follower.leader.drop_connection()
        await until(lambda: follower.leader.registrations == 2, "the follower to have read all")

        assert not late.done() and follower.runner.events == ["one", "early"]
        late.cancel()


async def test_an_assigned_follower_asks_to_exit_until_the_leader_agrees(follower):
    leader = follower.leader
    async with follower.running():
        await follower.ask("a", "one")
        await leader.deliver(Configure(paused=True), Prompt("b", "waits under the pause"))
        async with sleepy(follower, is_assigned=True):
            await until(lambda: leader.asks, "a request to sleep")
            assert leader.asks[0] == (3, len(leader.reports)) and leader.reports[-1] == AgentState(True)

            await leader.deliver(Configure(paused=False))  # It was on its way, so the leader said nothing.
            await leader.ending("b")
            await until(lambda: leader.asks[-1][0] == 4, "another request")
            assert not follower.registration.let_sleep.is_set()
            leader.push(Goodbye())
            await follower.registration.let_sleep.wait()

    assert leader.goodbyes == [] and leader.registrations == 1
    async with follower.running():
        assert follower.host.agent_state(follower.db.read).asleep


async def test_an_older_leader_hears_nothing_of_sleep(follower, system):
    follower.leader.capabilities -= {capabilities.SLEEP}
    async with follower.running(), sleepy(follower, is_assigned=True):
        await until(lambda: sleep_state.is_asleep(follower.db.read), "the agent to sleep")
        await system.is_looked_at_again()

    assert follower.leader.asks == follower.leader.reports == []


def test_a_task_that_ended_counts_until_the_model_is_next_called():
    tasks = BackgroundTasks()
    tasks.note_count(1, 60)
    tasks.note_model_call()
    assert tasks.keep_agent_busy
    tasks.note_count(0, 60)
    assert tasks.keep_agent_busy
    tasks.note_model_call()
    assert not tasks.keep_agent_busy


async def test_a_handler_that_has_had_a_prompt_cannot_sleep(tmp_path):
    async def handler(turn):
        return "noted"

    runner = HandlerRunner(handler, "handler", tmp_path)
    assert runner.can_sleep
    await runner.run(PreparedPrompt("a", "remember this"), None)
    assert not runner.can_sleep
