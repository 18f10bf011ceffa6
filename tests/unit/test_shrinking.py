"""A store gives unused space back, also one that was made before stores could."""

import contextlib
import sqlite3

import pytest

from topicbus_shared.base import free_space
from topicbus_shared.db import sqlite
from topicbus_shared.db.database import Database
from topicbus_shared.db.shrinking import shrink

TABLE = ("CREATE TABLE t (data BLOB); INSERT INTO t VALUES ('kept')",)
OLDER, SHRINKING = sqlite.Schema(7, TABLE), sqlite.Schema(7, TABLE, can_shrink=True)


def size(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


async def swell(db):
    await db.write("test", lambda tx: tx.db.execute("INSERT INTO t VALUES (zeroblob(9000000))").rowcount)
    await db.write("test", lambda tx: tx.db.execute("DELETE FROM t WHERE data != 'kept'").rowcount)


@pytest.mark.parametrize("first", [SHRINKING, OLDER], ids=["new", "older"])
async def test_a_store_and_its_log_shrink_once_a_large_row_is_deleted(tmp_path, first):
    db = await Database.open(tmp_path / "s.db", first)
    await swell(db)
    await db.close()

    db = await Database.open(tmp_path / "s.db", SHRINKING)
    await swell(db)
    assert size(tmp_path) > 9_000_000
    await shrink(db)

    assert size(tmp_path) < 100_000
    assert [tuple(row) for row in db.read.execute("SELECT * FROM t")] == [("kept",)]
    await db.close()
    sqlite.open_for_writing(tmp_path / "s.db", OLDER, check=True).close()


async def test_a_reader_only_puts_the_shrinking_off(tmp_path):
    db = await Database.open(tmp_path / "s.db", SHRINKING)
    await swell(db)
    with contextlib.closing(sqlite3.connect(db.path, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM t").fetchall()
        await shrink(db)
        assert size(tmp_path) > 9_000_000
    await shrink(db)

    assert size(tmp_path) < 100_000
    await db.close()


async def test_an_older_store_opens_as_it_is_where_there_is_no_room_to_rewrite_it(
    tmp_path, monkeypatch, caplog
):
    sqlite.open_for_writing(tmp_path / "s.db", OLDER, check=True).close()
    monkeypatch.setattr(free_space, "free_bytes", lambda directory: 0)
    db = await Database.open(tmp_path / "s.db", SHRINKING)
    await swell(db)
    await shrink(db)

    assert "cannot shrink" in caplog.text and db.path.stat().st_size > 9_000_000
    await db.close()
