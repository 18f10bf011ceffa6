"""Files on their way into the leader's store, and the bounds on what the leader keeps."""

import asyncio
import contextlib
import os
import sqlite3

import pytest

from tests.leader.rig import Rig
from topicbus_leader.bus.uploads import Uploads
from topicbus_leader.render.text import Text
from topicbus_leader.store import bindings, outbox, parked, size_limits
from topicbus_leader.store.outbox import SendMessage
from topicbus_leader.store.parked import ParkedKind
from topicbus_leader.store.schema import STORE_SCHEMA
from topicbus_leader.workspaces import old_journals
from topicbus_protocol.items import Notice
from topicbus_protocol.messages import AgentPost, Chunk
from topicbus_shared.base import free_space
from topicbus_shared.base.errors import Rejected
from topicbus_shared.config.home import Home
from topicbus_shared.db import sqlite
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import reports
from topicbus_shared.journal.ownership import journal_lock
from topicbus_shared.journal.schema import JOURNAL_SCHEMA, journal_file

DATA = os.urandom(1_200_000)


class Agent:
    """A peer that sends `DATA` in three chunks."""

    def __init__(self):
        self.starts = [0, 500_000, 1_000_000]

    def send(self, message):
        pass

    async def receive(self):
        start = self.starts.pop(0)
        return Chunk(DATA[start : start + 500_000], last=not self.starts)


@contextlib.asynccontextmanager
async def store_with_api(folder):
    rig = Rig()
    rig.workspace("api")
    with contextlib.closing(sqlite3.connect(folder / "leader.db")) as file:
        rig.db.backup(file)
        file.execute("PRAGMA journal_mode=WAL")
    db = await Database.open(folder / "leader.db", STORE_SCHEMA)
    try:
        yield db
    finally:
        await db.close()


def send(db, request_id):
    return Uploads(db, db.path.parent).accept(Agent(), AgentPost(request_id, "api", "", "a.bin"))


def stored(db):
    return [data for (data,) in db.execute("SELECT data FROM blobs")]


def trim(rig):
    while size_limits.trim_some(rig.tx):
        pass


@pytest.mark.sqlite
async def test_a_file_is_refused_on_a_short_disk_but_the_repeat_of_an_accepted_one_is_not(
    tmp_path, monkeypatch
):
    async with store_with_api(tmp_path) as db:
        first = await send(db, "one")
        monkeypatch.setattr(free_space, "free_bytes", lambda directory: 12_000_000)

        assert await send(db, "one") == first
        with pytest.raises(Rejected, match=r"a.bin was not sent.*12 MB free, and 14 MB are needed"):
            await send(db, "two")
        assert stored(db.read) == [DATA]  # In one row, where a released leader looks for it.
    assert os.listdir(tmp_path) == ["leader.db"]


@pytest.mark.sqlite
async def test_a_file_that_hits_a_quota_is_refused_and_holds_up_no_other_write(tmp_path):
    async with store_with_api(tmp_path) as db:
        await db.write("test", lambda tx: tx.db.execute("PRAGMA max_page_count = 200").fetchall())
        with pytest.raises(Rejected, match="its disk is full"):
            await asyncio.wait_for(send(db, "one"), 40)

        assert (db.write_error, stored(db.read)) == (None, [])


def test_a_discarded_lane_takes_its_files_with_it(rig):
    outbox.append(rig.tx, "lane", SendMessage(Text(), upload=outbox.store_upload(rig.tx, "a", b"data")))
    outbox.discard_lane(rig.tx, "lane")
    assert stored(rig.db) == []


def test_the_oldest_parked_items_of_a_kind_go_and_no_other_kind_s(rig):
    parked.park(rig.tx, ParkedKind.PROMPT, None, "why", "prompt", b"id")
    for number in range(1600):
        parked.park(rig.tx, ParkedKind.UPDATE, None, "why", str(number), b"")
    trim(rig)

    assert [item.text for item in parked.every(rig.db)] == ["prompt", *map(str, range(600, 1600))]


def test_the_oldest_parked_files_go_with_their_bytes(rig, monkeypatch):
    monkeypatch.setattr(size_limits, "MAX_PARKED_FILE_BYTES", 6)
    for data in (None, b"one", b"two", b"six"):
        message = SendMessage(Text(), upload=data and outbox.store_upload(rig.tx, "a", data))
        parked.park(rig.tx, ParkedKind.MESSAGE, None, "why", "", outbox.encode(message))
    trim(rig)

    assert (parked.count(rig.db), stored(rig.db)) == (3, [b"two", b"six"])


def test_the_oldest_events_go_but_none_of_a_turn(rig, monkeypatch):
    monkeypatch.setattr(size_limits, "MAX_EVENTS_WITHOUT_TURN", 1)
    rig.db.executemany("INSERT INTO events VALUES (?, 0, NULL, ?, '')", [(1, "turn"), (2, None), (3, None)])
    trim(rig)

    assert [seq for (seq,) in rig.db.execute("SELECT seq FROM events ORDER BY seq")] == [1, 3]


def test_only_old_idle_directories_of_workspaces_with_no_slot_are_removed(rig, tmp_path, monkeypatch):
    monkeypatch.setattr(old_journals, "KEPT", 1)
    home = Home(tmp_path / "config.toml", tmp_path)
    ids = {name: rig.workspace(name).id for name in ("bound", "old", "in use", "unreported", "latest")}
    for number, (name, workspace_id) in enumerate((ids | {"unknown": "0" * 16}).items()):
        home.workspace(workspace_id).mkdir(parents=True)
        path = journal_file(home.workspace(workspace_id))
        with contextlib.closing(sqlite.open_for_writing(path, JOURNAL_SCHEMA, check=False)) as journal:
            if name == "unreported":
                reports.add(Tx(journal), Notice("unheard"))
        os.utime(path, (number % 5,) * 2)
        if name not in ("bound", "unknown"):
            bindings.remove(rig.tx, workspace_id)
    lock = journal_lock(home.workspace(ids["in use"]))
    assert lock.try_acquire()

    old_journals.remove_oldest(old_journals.without_slot(rig.db, home))
    lock.release()
    assert set(os.listdir(home.workspace(""))) == {*ids.values(), "0" * 16} - {ids["old"]}
    assert os.listdir(tmp_path) == ["workspaces"]
