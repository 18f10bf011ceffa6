"""Grouped commits and migrations, on real files."""

import asyncio
import contextlib
import sqlite3

import pytest

from topicbus_shared.base.errors import StoreError
from topicbus_shared.db import sqlite
from topicbus_shared.db.database import Database

V1 = sqlite.Schema(7, ("CREATE TABLE t (n INTEGER)",))


def test_a_failed_write_is_undone_alone_and_a_cancelled_one_still_lands(tmp_path):
    def insert(n):
        def work(tx):
            tx.db.execute("INSERT INTO t VALUES (?)", (n,))
            tx.wake(n)
            return 6 // n

        return work

    async def scenario():
        db = await Database.open(tmp_path / "s.db", V1)
        cancelled, *others = (db.write("test", insert(n)) for n in (1, 0, 2))
        cancelled.cancel()
        failed, done = await asyncio.gather(*others, return_exceptions=True)

        assert (type(failed), done) == (ZeroDivisionError, 3)
        assert [n for (n,) in db.read.execute("SELECT n FROM t")] == [1, 2]
        assert [db.signal(n).is_set() for n in (0, 1, 2)] == [False, True, True]
        pragmas = ("journal_mode", "synchronous")
        modes = await db.write(
            "test", lambda tx: [tx.db.execute(f"PRAGMA {p}").fetchone()[0] for p in pragmas]
        )
        assert modes == ["wal", 2]
        await db.close()

    asyncio.run(scenario())


def test_a_write_to_a_locked_store_names_the_cause_and_lands_once_it_is_free(tmp_path):
    async def scenario():
        db = await Database.open(tmp_path / "s.db", V1)
        await db.write("test", lambda tx: tx.db.execute("PRAGMA busy_timeout = 0").fetchall())
        with contextlib.closing(sqlite3.connect(db.path)) as other:
            other.execute("BEGIN IMMEDIATE")
            write = db.write("test", lambda tx: tx.db.execute("INSERT INTO t VALUES (1)").rowcount)
            while db.write_error is None and not write.done():
                await asyncio.sleep(0.01)
            write_error = db.write_error

        assert await write == 1
        assert "End the other process" in write_error
        assert [n for (n,) in db.read.execute("SELECT n FROM t")] == [1]
        assert db.write_error is None
        await db.close()

    asyncio.run(scenario())


def test_a_migration_keeps_the_data_and_a_failed_one_changes_nothing(tmp_path):
    def opened(*more):
        schema = sqlite.Schema(7, (*V1.migrations, *more))
        return contextlib.closing(sqlite.open_for_writing(tmp_path / "s.db", schema, check=True))

    with opened() as db:
        db.execute("INSERT INTO t VALUES (1)")
        identity = sqlite.store_id(db)
    with pytest.raises(StoreError, match="NONSENSE"), opened("DELETE FROM t; NONSENSE"):
        pass
    with opened("ALTER TABLE t ADD m DEFAULT 2") as db:
        assert tuple(db.execute("SELECT * FROM t").fetchone()) == (1, 2)
        assert (sqlite.store_id(db), sqlite.version_of(db)) == (identity, 2)


def test_an_addition_is_made_once_and_leaves_the_store_to_older_versions(tmp_path):
    path, newer = (
        tmp_path / "store.db",
        sqlite.Schema(7, (*V1.migrations, sqlite.Addition("CREATE TABLE more (x)"))),
    )
    sqlite.open_for_writing(path, V1, check=False).close()
    for opened in (
        sqlite.open_for_reading(path, newer),
        *(sqlite.open_for_writing(path, newer, check=True) for _ in "ab"),
    ):
        with contextlib.closing(opened):
            assert opened.execute("SELECT * FROM more").fetchall() == []

    with contextlib.closing(sqlite.open_for_writing(path, V1, check=True)) as older:
        assert sqlite.version_of(older) == 1
