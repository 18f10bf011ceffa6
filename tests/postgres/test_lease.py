"""The rules of the election among hosts, in process."""

import asyncio
import contextlib
import threading

import pytest

from tests.support.cluster import wait_for
from topicbus_leader.process.candidate import HostCandidate
from topicbus_leader.store import leader_state, lease
from topicbus_leader.telegram.client import FinishedCall
from topicbus_leader.telegram.results import CallUnknown
from topicbus_shared.base.errors import StoreLost
from topicbus_shared.base.waiting import background_tasks
from topicbus_shared.config.home import find_home, make_private
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.postgres import engine
from topicbus_shared.db.postgres.connection import PostgresConnection
from topicbus_shared.process.birth import own_birth
from topicbus_simulator import Simulator

pytestmark = pytest.mark.postgres

FAILED_POLL = FinishedCall("getUpdates", {}, CallUnknown("502"), 25, None)


@pytest.fixture
def sim():
    with Simulator() as sim:
        yield sim


@pytest.fixture
def connect(database):
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(contextlib.closing(PostgresConnection(database, 20)))


@pytest.fixture
def candidate(tmp_path, database, sim):
    def make(name, api_url=sim.api_url):
        home = find_home({"TOPICBUS_HOME": str(tmp_path / name)})
        make_private(home.state)
        settings = Settings(token=sim.token, api_url=api_url, machine=name, lease=2)
        return HostCandidate(home, settings, database)

    return make


@contextlib.asynccontextmanager
async def leading(host):
    tenure = await host.win()
    db = await tenure.open()
    try:
        async with background_tasks(tenure.keep(host.settings)):
            yield tenure, db
    finally:
        await db.close()
        await host.close()


@contextlib.asynccontextmanager
async def standing_by(host):
    try:
        async with background_tasks(host.win()):
            await until(lambda: host.lease)
            yield
    finally:
        await host.close()


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


async def test_a_claim_that_is_won_during_a_stop_is_given_up(candidate, connect, monkeypatch):
    desk, has_begun, may_end, claim = candidate("desk"), threading.Event(), threading.Event(), lease.claim
    monkeypatch.setattr(lease, "claim", lambda *given: (has_begun.set(), may_end.wait(), claim(*given))[-1])
    async with background_tasks(desk.win()):
        await until(has_begun.is_set)
    may_end.set()
    await desk.close()

    record = lease.get(connect())
    assert (record.epoch, record.holder) == (1, None)


async def test_the_lease_is_renewed_during_a_long_write(candidate, connect):
    other = connect()

    def outlast_renewals(tx):
        leader_state.set_reconciler_phase(tx, "stable")
        seen = set()
        wait_for(lambda: seen.add(lease.get(other).lease_ends) or len(seen) > 3, 20)

    async with leading(candidate("desk")) as (tenure, db):
        await db.write("long", outlast_renewals)
        assert tenure.may_call()


async def test_the_lease_is_renewed_while_the_loop_is_busy_but_not_for_ever(candidate, connect):
    other, seen = connect(), set()

    def has_run_out():
        seen.add((record := lease.get(other)).lease_ends)
        return not record.is_held

    with pytest.raises(StoreLost, match="not renewed in time"):
        async with leading(candidate("desk")):
            claimed = lease.get(other)
            await until(lambda: lease.get(other).lease_ends != claimed.lease_ends)
            wait_for(has_run_out)
            await asyncio.Event().wait()
    assert len(seen) > 1


async def test_a_holder_that_froze_within_a_write_is_ended_and_commits_nothing(candidate, connect):
    tenure, frozen, other = await candidate("desk").win(), connect(), connect()
    engine.begin(frozen, 600)
    lease.lock(frozen, tenure.epoch)
    frozen.execute("SAVEPOINT job")
    frozen.execute("UPDATE leader SET revision = revision + 1")
    frozen.flush()

    assert lease.claim(other, lease.get(other), b"attic", own_birth(), 2)
    assert not lease.renew(other, tenure.epoch, lacks_telegram=False)
    with pytest.raises(StoreLost):
        frozen.execute("COMMIT")


async def test_a_claim_fails_if_the_lease_was_renewed_since_it_was_seen(candidate, connect):
    await candidate("desk").win()
    seen = lease.get(db := connect())
    assert lease.renew(db, seen.epoch, lacks_telegram=False)
    assert not lease.claim(db, seen, b"attic", own_birth(), 2)


async def test_a_leader_whose_lease_was_taken_writes_nothing_and_calls_no_more(candidate, connect):
    other, ran = connect(), []
    with pytest.raises(StoreLost):
        async with leading(candidate("desk")) as (tenure, db):
            other.execute("UPDATE leader SET epoch = epoch + 1")
            await db.write("late", ran.append)
    assert not ran and not tenure.may_call()


async def test_a_leader_without_telegram_hands_over_to_a_host_that_has_it(candidate, connect):
    with Simulator() as gone:
        desk, attic = candidate("desk", gone.api_url), candidate("attic")
    async with leading(desk) as (tenure, _), standing_by(attic):
        tenure.observe(FAILED_POLL)
        await tenure.should_end.wait()
    assert tenure.successor == attic.hosts[1].public_key


async def test_failing_polls_alone_move_no_lease(candidate, connect, sim):
    db, records = connect(), {}
    async with leading(candidate("desk")) as (tenure, _), standing_by(candidate("attic")):
        while len(records) < 4:
            tenure.observe(FAILED_POLL)
            await asyncio.sleep(0.1)
            record = lease.get(db)
            records[record.lease_ends] = record
    assert sim.calls("getMe") and not any(record.lacks_telegram for record in records.values())
    assert tenure.successor is None
