"""Searching a long history: the command's time and memory, and how long /history holds the store's writer."""

import contextlib
import time

from bench.report import against, row
from bench.scale import long_history, time_command
from topicbus_leader.chat import history_view
from topicbus_leader.model.address import Origin, Place
from topicbus_leader.store import records
from topicbus_leader.store.schema import STORE_SCHEMA
from topicbus_shared.db import sqlite
from topicbus_shared.db.transaction import Tx


def search() -> None:
    with long_history() as ours:
        for flags in ("--search absent", "--since 0s"):
            time_command(ours, f"history {flags}", f"history w0 {flags}")
        with contextlib.closing(sqlite.open_for_writing(ours.home.store, STORE_SCHEMA, check=False)) as db:
            [workspace] = records.workspaces(db)
            for argument in ("", "absent", "absent 1w"):
                db.execute("BEGIN")
                began = time.monotonic()
                history_view.post(Tx(db), Origin(Place(1, None), 1), workspace.id, argument)
                row(f"/history {argument}", "", against(time.monotonic() - began, 0.2, "s in the write"))
                db.execute("ROLLBACK")
