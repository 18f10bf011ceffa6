"""Searching a long history: the command's time and memory, and how long /history holds the store's writer."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

from bench.report import against, row
from bench.rig import rig
from bench.scale import PRINT_PEAK, TURNS, add_turns
from topicbus_leader.chat import history_view
from topicbus_leader.model.address import Origin, Place
from topicbus_leader.store import records
from topicbus_leader.store.schema import STORE_SCHEMA
from topicbus_shared.db import sqlite
from topicbus_shared.db.transaction import Tx


def search() -> None:
    topicbus = str(Path(sys.executable).with_name("topicbus"))
    with rig() as ours:
        ours.serve(1)
        for process in (*ours.followers, ours.leader):
            process.stop()
        add_turns(ours.home.store)
        for flags in ("--search absent", "--since 0s"):
            command = [sys.executable, "-c", PRINT_PEAK, topicbus, "history", "w0", *flags.split()]
            began = time.monotonic()
            peak = int(subprocess.run(command, env=ours.env, check=True, capture_output=True).stdout)
            took, peak_mib = time.monotonic() - began, peak / (2**20 if sys.platform == "darwin" else 2**10)
            row(f"history {flags}, {TURNS:,} turns", f"{took:.1f} s", against(peak_mib, 100, "MiB"))
        with contextlib.closing(sqlite.open_for_writing(ours.home.store, STORE_SCHEMA, check=False)) as db:
            [workspace] = records.workspaces(db)
            for argument in ("", "absent", "absent 1w"):
                db.execute("BEGIN")
                began = time.monotonic()
                history_view.post(Tx(db), Origin(Place(1, None), 1), workspace.id, argument)
                row(f"/history {argument}", "", against(time.monotonic() - began, 0.2, "s in the write"))
                db.execute("ROLLBACK")
