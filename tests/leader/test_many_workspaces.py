"""What a prompt makes the leader read must not depend on how many other workspaces there are."""

import asyncio
import random
import time

import pytest

from tests.leader.rig import SETTINGS, Rig
from topicbus_leader.store import bindings, bot_state, followers, records, signals
from topicbus_leader.store.schema import STORE_SCHEMA
from topicbus_leader.turns import client_requests
from topicbus_leader.views.activity import Summaries, summarize_all
from topicbus_leader.workspaces import admin
from topicbus_protocol.items import TurnOutcome
from topicbus_protocol.messages import AdminRequest, SubmitPrompt
from topicbus_shared.base.errors import Rejected
from topicbus_shared.db.database import Database


class SignallingRig(Rig):
    """Keeps its writes, to say which workspaces they signalled."""

    def __init__(self):
        super().__init__()
        self._writes = []

    @property
    def tx(self):
        self._writes.append(tx := super().tx)
        return tx

    def pop_changed_ids(self):
        names = {name for tx in self._writes for name in tx.wakes if isinstance(name, tuple)}
        self._writes.clear()
        return {key for kind, key in names if kind == signals.WORKSPACE}


def sqlite_steps(db, work):
    steps = []
    db.set_progress_handler(lambda: steps.append(None), 1)
    work()
    db.set_progress_handler(None, 1)
    return len(steps)


def steps_of_a_prompt(workspaces, way):
    rig = SignallingRig()
    api, *_ = [rig.workspace(f"w{number}").connect() for number in range(workspaces)]
    rig.send_all()
    if way == "no topics":
        bot_state.set_has_topics(rig.tx, False)
        api.say("/use w0")
    summaries = Summaries()

    def look():
        """As the dashboard and previews do after each change."""
        summaries.read(rig.db, time.time(), rig.pop_changed_ids())
        return records.busy_workspace_ids(rig.db)

    def prompt():
        if way == "terminal":
            client_requests.submit_prompt(rig.tx, SubmitPrompt("t", "A", "hello"))
        else:
            rig.say("hello", api.thread_id if way == "topic" else None)
        assert look() == {api.id}
        assert api.run_all() == ["hello"]
        assert look() == set()

    look()
    return sqlite_steps(rig.db, prompt)


@pytest.mark.parametrize("way", ["topic", "no topics", "terminal"])
@pytest.mark.sqlite
def test_a_prompt_takes_as_many_sqlite_steps_among_many_workspaces(way):
    # One scan of any table with a row for each workspace would take several steps for each.
    assert steps_of_a_prompt(40, way) < steps_of_a_prompt(2, way) + 38


def test_recovery_looks_only_at_offline_workspaces_that_have_work():
    rig = Rig()
    left, awaited, died, online = (rig.workspace(name).connect() for name in "abcd")
    for workspace in (left, awaited):
        workspace.say_goodbye()
    for workspace in (left, awaited, died):
        workspace.disconnect()
    awaited.say("hello"), online.say("hello")

    assert {each.workspace_id for each in followers.offline_with_work(rig.db)} == {awaited.id, died.id}


@pytest.mark.parametrize("seed", range(4))
def test_kept_summaries_equal_fresh_ones_after_any_change(seed):
    rig, choice = SignallingRig(), random.Random(seed).choice
    rig.now = time.time()
    workspaces = [rig.workspace(name).connect() for name in "abc"]
    summaries, seen = Summaries(), set()

    def order(workspace, verb, **fields):
        request = AdminRequest(f"r{rig.next_number()}", "workspace", verb, workspace.id, fields)
        admin.execute(rig.tx, SETTINGS, request)

    def work(workspace):
        workspace.sync()
        if workspace.running is None:
            workspace.start_turn()
        elif choice([True, False]):
            workspace.ask_approval(f"r{rig.next_number()}")
        else:
            workspace.end_turn(choice([TurnOutcome.ANSWERED, TurnOutcome.FAILED]))
        workspace.report()

    changes = [
        *[work, lambda workspace: workspace.say("hello")] * 4,
        *[lambda workspace: workspace.connect()] * 2,
        lambda workspace: workspace.disconnect(),
        lambda workspace: order(workspace, choice(["pin", "unpin", "settle", "archive", "unarchive"])),
        lambda workspace: order(workspace, "snooze", until=str(rig.now + 0.5)),
        lambda workspace: bindings.record_title(rig.tx, workspace.id, f"t{rig.next_number()}"),
        lambda workspace: bot_state.set_has_topics(rig.tx, choice([True, True, True, False])),
    ]
    for step in range(200):
        rig.now += 0.1
        try:
            choice(changes)(choice(workspaces))
        except Rejected:
            continue
        finally:
            if step == 150:
                order(workspaces.pop(0), "delete")
                workspaces.append(rig.workspace("late").connect())
        kept = summaries.read(rig.db, rig.now, rig.pop_changed_ids())
        assert kept == summarize_all(rig.db, rig.now)
        seen |= {summary.activity for summary in kept}
    assert len(seen) >= 4


def test_a_collector_gets_the_keys_of_its_kind_once_they_are_on_disk(tmp_path):
    def write(tx):
        for name in (signals.workspace("a"), signals.lane("b"), signals.RECORDS):
            tx.wake(name)

    async def collect():
        db = await Database.open(tmp_path / "leader.db", STORE_SCHEMA)
        with db.collecting(signals.WORKSPACE) as keys:
            written = db.write("test", write)
            assert keys == set()
            await written
        await db.write("test", lambda tx: tx.wake(signals.workspace("later")))
        await db.close()
        return keys

    assert asyncio.run(collect()) == {"a"}
