"""A digest of a long night: how long it takes, and how long any one step holds the store's writer."""

import contextlib
import tempfile
import time
from pathlib import Path

from bench.report import against, row
from topicbus_leader.chat import digest_replies
from topicbus_leader.model.address import Place
from topicbus_leader.model.commands import EndTurn, QueueTurn, StartTurn
from topicbus_leader.model.state import TurnState
from topicbus_leader.model.turn_facts import TurnFacts
from topicbus_leader.store import digests, engine, records, spending
from topicbus_leader.store.schema import STORE_SCHEMA
from topicbus_leader.views.digest import compose
from topicbus_leader.workspaces import admin
from topicbus_protocol.messages import AdminRequest
from topicbus_shared.base.money import Money
from topicbus_shared.config.settings import Settings
from topicbus_shared.db import sqlite
from topicbus_shared.db.transaction import Tx

WORKSPACES, TURNS = 100, 100_000


def digest() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(
            sqlite.open_for_writing(Path(folder) / "leader.db", STORE_SCHEMA, check=False)
        ) as db,
    ):
        db.execute("BEGIN")
        _fill(Tx(db))
        digests.begin(Tx(db))
        digests.add_request(Tx(db), digests.DigestRequest(Place(1, None)))
        db.execute("COMMIT")
        began = time.monotonic()
        compose(db, time.time())
        row(f"topicbus digest, {TURNS:,} unread turns", f"{time.monotonic() - began:.1f} s", "")
        steps_s = []
        while digests.count_requests(db):
            began = time.monotonic()
            db.execute("BEGIN")
            digest_replies.advance(Tx(db))
            db.execute("COMMIT")
            steps_s.append(time.monotonic() - began)
        took = f"{sum(steps_s):.1f} s in {len(steps_s)} steps"
        row(f"/digest, {TURNS:,} unread turns", took, against(max(steps_s), 0.2, "s in one write"))


def _fill(tx: Tx) -> None:
    settings = Settings(token="1:x", owner=1, max_slots=WORKSPACES)
    for name in map("w{}".format, range(WORKSPACES)):
        admin.execute(tx, settings, AdminRequest(name, "workspace", "create", "/", {"name": name}))
    ids = [workspace.id for workspace in records.workspaces(tx.db)]
    answer, facts = "The tests pass now. " * 50, TurnFacts(2, 30, 4)
    for number in range(TURNS):
        turn = (ids[number % WORKSPACES], f"t{number}")
        ending = EndTurn(*turn, TurnState.ANSWERED, answer, facts=facts)
        engine.execute(tx, QueueTurn(*turn, f"Fix bug {number}"), StartTurn(*turn), ending)
        spending.add(tx, spending.Spender(turn[0], "claude"), turn[1], 9000, Money(50_000, "USD"))
