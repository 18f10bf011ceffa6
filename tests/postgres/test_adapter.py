"""The PostgreSQL adapter by itself, against a real server."""

import asyncio
import contextlib
import functools
import io
import os
import signal

import psycopg
import pytest
from msgspec.structs import replace

from topicbus.testing import wait_for
from topicbus_leader.store import lease
from topicbus_leader.store.schema import STORE_SCHEMA
from topicbus_shared.base.errors import StoreError, StoreLost
from topicbus_shared.db import blobs
from topicbus_shared.db.database import Database
from topicbus_shared.db.postgres import tables
from topicbus_shared.db.postgres.connection import PostgresConnection
from topicbus_shared.db.postgres.engine import PostgresEngine
from topicbus_shared.db.sqlite import Addition
from topicbus_shared.db.transaction import Tx
from topicbus_shared.process.birth import own_birth

pytestmark = pytest.mark.postgres

ADD_CODE = "INSERT INTO spent_codes VALUES (?)"


@pytest.fixture
def connect(database):
    with contextlib.ExitStack() as opened:
        yield lambda: opened.enter_context(contextlib.closing(PostgresConnection(database, 30)))


@pytest.fixture
def db(connect):
    tables.migrate(db := connect(), STORE_SCHEMA)
    return db


@contextlib.asynccontextmanager
async def leading(url, idle_s=30):
    """The store as epoch 0's leader has it, and a list of the losses that it has been told of."""
    store = Database(PostgresEngine(url, idle_s, (losses := []).append))
    store.guard = functools.partial(lease.lock, epoch=0)
    try:
        yield store, losses
    finally:
        await store.close()


def add(*new):
    return lambda tx: tx.db.executemany(ADD_CODE, [(code,) for code in new])


def codes(db):
    return [code for (code,) in db.execute("SELECT code FROM spent_codes ORDER BY code")]


def backend_pid(db):
    return db.execute("SELECT pg_backend_pid()").fetchone()[0]


def test_values_come_back_as_they_were_stored(db):
    texts = ["", "a\0b", "\ufdd0", "\ufdd00", "\ufdd01\0", "? $1 %s '; --", "\\u0000", "😀", "Z", "a"]
    db.executemany(ADD_CODE, [(text,) for text in texts])
    assert sorted(codes(db)) == sorted(texts) and codes(db).index("Z") < codes(db).index("a")

    for row in [(-1002345678901234, 1798761234.123456, 0.1), (2**63 - 1, 1e300, 3.0)]:
        db.execute("INSERT INTO flood_waits VALUES (?, ?, ?)", row)
        assert db.execute("SELECT * FROM flood_waits WHERE chat_id = ?", row[:1]).fetchone() == row

    db.execute("UPDATE chat SET has_topics = ?", (False,))
    assert repr(dict(db.execute("SELECT sum(has_topics) AS total FROM chat").fetchone())) == "{'total': 0}"


@pytest.mark.parametrize(
    ("value", "extracted"),
    [
        ("true", "1"),
        ("false", "0"),
        ("null", None),
        ('"true"', "true"),
        ("7", "7"),
        (r'"\\u0000"', r"\u0000"),
    ],
)
def test_json_is_extracted_as_by_sqlite_even_beside_a_nul(db, value, extracted):
    body = rf'{{"other": "\u0000 \\\u0000", "a": {{"b": {value}}}}}'
    assert db.execute("SELECT json_extract(?, '$.a.b')", (body,)).fetchone()[0] == extracted


def test_a_large_file_is_read_back_piece_by_piece(db):
    data = os.urandom(20 * blobs.PIECE_BYTES + 5)
    empty, large = blobs.add(db, b""), blobs.add_file(db, io.BytesIO(data), len(data))

    assert b"".join(blobs.read_piece(db, large, at) for at in range(0, len(data), blobs.PIECE_BYTES)) == data
    assert blobs.read_piece(db, empty, 0) == b""


def test_changes_travel_together(db):
    before = db.round_trips
    db.execute("BEGIN")
    add(*"abc")(Tx(db))
    db.execute("COMMIT")

    assert db.round_trips - before == 1 and codes(db) == list("abc")


async def test_a_late_error_undoes_only_its_own_savepoint(db, database):
    def nested(tx):
        add("outer")(tx)
        with pytest.raises(psycopg.IntegrityError), tx.attempt():
            add("inner", "outer", "after")(tx)
        with pytest.raises(ValueError, match="own"), tx.attempt():
            add("outer")(tx)
            raise ValueError("its own error comes first")
        add("last")(tx)

    async with leading(database) as (store, _):
        writes = [store.write("test", work) for work in (add("a"), nested, add("b", "a"), add("c"))]
        results = await asyncio.gather(*writes, return_exceptions=True)

    assert [bool(result) for result in results] == [False, False, True, False]
    assert codes(db) == ["a", "c", "last", "outer"]


async def test_a_write_that_swallows_its_error_fails_and_spoils_no_other(db, database):
    def careless(tx):
        add("a")(tx)
        for _ in range(2):  # As the router does, which tries a batch and then each update.
            with contextlib.suppress(psycopg.Error), tx.attempt():
                codes(tx.db)

    async with leading(database) as (store, _):
        writes = [store.write("test", work) for work in (add("a"), careless, add("b"))]
        _, error, _ = await asyncio.gather(*writes, return_exceptions=True)

    assert isinstance(error, psycopg.IntegrityError) and codes(db) == ["a", "b"]


def test_a_spoilt_transaction_does_not_seem_to_commit(db):
    db.execute("BEGIN")
    add("a", "a")(Tx(db))
    for statement in ("SELECT 1", "COMMIT"):
        with pytest.raises(psycopg.IntegrityError):
            db.execute(statement)
    db.execute("ROLLBACK")
    assert codes(db) == []


@pytest.mark.parametrize("size", [1, 20_000_000], ids=["receiving", "sending"])
def test_a_silent_server_loses_the_connection_for_good(db, size):
    os.kill(pid := backend_pid(db), signal.SIGSTOP)
    db.timeout_s = 0.1
    try:
        with pytest.raises(StoreLost, match=r"no reply within 0\.1 s"):
            blobs.add(db, bytes(size))
    finally:
        os.kill(pid, signal.SIGCONT)
    with pytest.raises(StoreLost):
        codes(db)


async def test_a_lost_connection_fails_the_whole_group_and_every_later_write(db, database):
    def lose(tx):
        db.execute("SELECT pg_terminate_backend(CAST(? AS INTEGER), 30000)", (backend_pid(tx.db),))

    async with leading(database) as (store, losses):
        writes = [store.write("test", work) for work in (add("a"), lose, add("b"))]
        results = await asyncio.gather(*writes, return_exceptions=True)
        with pytest.raises(StoreLost):
            await store.write("test", add("c"))

    assert {type(result) for result in results} == {StoreLost} and losses and codes(db) == []
    assert "not-for-any-log" not in str(results)


async def test_an_old_leader_cannot_commit_after_a_takeover(db, database):
    async with leading(database) as (store, losses):
        await store.write("test", add("before"))
        assert lease.claim(db, lease.get(db), b"new", own_birth(), 10)

        with pytest.raises(StoreLost, match="taken over"):
            await store.write("test", add("after"))

    assert losses and codes(db) == ["before"]


async def test_an_old_leader_cannot_commit_a_write_that_it_began_before_a_takeover(db, database):
    def overtaken(tx):
        add("late")(tx)
        assert codes(tx.db)
        assert lease.claim(db, lease.get(db), b"new", own_birth(), 10)

    async with leading(database) as (store, _):
        with pytest.raises(StoreLost):
            await store.write("test", overtaken)

    assert codes(db) == [] and lease.get(db).epoch == 1


async def test_the_server_ends_a_write_whose_leader_has_frozen(db, database):
    def frozen(tx):
        query, pid = "SELECT 1 FROM pg_stat_activity WHERE pid = ?", backend_pid(tx.db)
        wait_for(lambda: not db.execute(query, (pid,)).fetchone())

    async with leading(database, idle_s=0.1) as (store, _):
        with pytest.raises(StoreLost):
            await store.write("test", frozen)


def test_a_newer_format_is_refused_but_a_newer_addition_is_not(db):
    def later(*scripts):
        return replace(STORE_SCHEMA, migrations=(*STORE_SCHEMA.migrations, *scripts))

    addition = Addition("CREATE TABLE added (id INTEGER PRIMARY KEY)")
    tables.migrate(db, later(addition))
    tables.migrate(db, STORE_SCHEMA)

    tables.migrate(db, later(addition, "DROP TABLE added"))
    with pytest.raises(StoreError, match=r"A newer topicbus.*unchanged"):
        tables.migrate(db, STORE_SCHEMA)


@pytest.mark.parametrize("table", ["events (id INT)", "store (id INT)", "store_format (name TEXT)"])
def test_a_database_of_another_program_is_refused_and_left_as_it_was(connect, table):
    connect().execute(f"CREATE TABLE {table}")

    with pytest.raises(StoreError, match="an empty database of its own"):
        tables.migrate(connect(), STORE_SCHEMA)

    assert connect().execute("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'").fetchone()[0] == 1


async def test_processes_that_start_at_once_make_one_store(connect):
    connections = [connect() for _ in range(3)]
    await asyncio.gather(*(asyncio.to_thread(tables.migrate, each, STORE_SCHEMA) for each in connections))

    assert connect().execute("SELECT count(*) FROM store").fetchone()[0] == 1
