"""What must not grow with use: a prompt's cost among many workspaces, and the memory of a long history."""

import contextlib
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from bench.report import against, row
from bench.rig import Rig, cpu_s, rig
from topicbus.testing import wait_for
from topicbus_leader.model.commands import EndTurn, QueueTurn, StartTurn
from topicbus_leader.model.state import TurnState
from topicbus_leader.store import engine, records
from topicbus_leader.store.schema import STORE_SCHEMA
from topicbus_shared.db import sqlite
from topicbus_shared.db.transaction import Tx

TURNS = 100_000
_PER_PROCESS = 200  # ZeroMQ allows a process 1,023 sockets, and a connection has three.
_WINDOW_S = 15.0  # Two of the reconciler's idle rounds, so that each window holds as many.
_PROMPTS = 25  # In a window: far enough apart for each to get its own look from previews and the dashboard.
_TURN_S = 0.35
_ANSWER = "The test failed because the clock was read twice. I changed **`app.py`** and ran it again.\n" * 22
# A child's peak counts what its parent held when it forked, so a small parent starts the command.
_PRINT_PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def workspaces() -> None:
    """The leader's CPU with previews and the dashboard on. Windows with prompts and without take turns."""
    with rig() as few, rig() as many:
        for each, count in ((few, 20), (many, 600)):
            _register(each, count)
        time.sleep(3)  # For the dashboard to catch up.
        windows = [_leaders_cpu_s((few, many), prompts) for prompts in (0, _PROMPTS) * 3]
    costs_s = []
    for count, used_s in zip((20, 600), zip(*windows, strict=True), strict=True):
        idle_s, busy_s = sum(used_s[::2]) / 3, sum(used_s[1::2]) / 3
        costs_s.append((busy_s - idle_s) / _PROMPTS)
        idle = f"beyond {idle_s / _WINDOW_S:.1%} of a core when idle"
        row(f"Leader's CPU for a prompt, {count} workspaces", f"{costs_s[-1] * 1000:.1f} ms", idle)
    row("", "", against(costs_s[1] / costs_s[0], 1.25, "× with 20"))


def history() -> None:
    with long_history() as ours:
        for words in ("history w0", "history w0 --json", "events --json"):
            time_command(ours, words, words)


@contextlib.contextmanager
def long_history() -> Iterator[Rig]:
    """Gives a stopped rig whose one workspace has `TURNS` turns."""
    with rig() as ours:
        ours.serve(1)
        for process in (*ours.followers, ours.leader):
            process.stop()
        add_turns(ours.home.store)
        yield ours


def time_command(ours: Rig, label: str, words: str) -> None:
    """Reports the time and the peak memory of one topicbus command."""
    topicbus = str(Path(sys.executable).with_name("topicbus"))
    began, command = time.monotonic(), [sys.executable, "-c", _PRINT_PEAK, topicbus, *words.split()]
    peak = int(subprocess.run(command, env=ours.env, check=True, capture_output=True).stdout)
    took_s, peak_mib = time.monotonic() - began, peak / (2**20 if sys.platform == "darwin" else 2**10)
    row(f"{label}, {TURNS:,} turns", f"{took_s:.1f} s", against(peak_mib, 100, "MiB"))


def _register(ours: Rig, count: int) -> None:
    """One is a real follower, and gets the prompts."""
    ours.serve(1)
    for first in range(1, count, _PER_PROCESS):
        share = min(_PER_PROCESS, count - first)
        ours.start([sys.executable, "-m", "bench.registered", str(ours.root), str(first), str(share)])
    query = (
        "SELECT count(*) FROM bindings JOIN links USING (workspace_id) "
        "WHERE thread_id AND offline_since IS NULL "
        "AND NOT EXISTS (SELECT 1 FROM outbox)"
    )
    with contextlib.closing(sqlite3.connect(ours.home.store)) as db:
        wait_for(lambda: db.execute(query).fetchone()[0] == count, 200, 0.5)


def _leaders_cpu_s(rigs: tuple[Rig, Rig], prompts: int) -> list[float]:
    before_s, began = [cpu_s(each.leader.pid) for each in rigs], time.monotonic()
    for index in range(2 * prompts):
        rigs[index % 2].push(1, f"work {_TURN_S}")
        time.sleep(max(0, began + (index + 1) * (_WINDOW_S - 1) / 2 / prompts - time.monotonic()))
    time.sleep(began + _WINDOW_S - time.monotonic())
    return [cpu_s(each.leader.pid) - used_s for each, used_s in zip(rigs, before_s, strict=True)]


def add_turns(store: Path) -> None:
    """Writes them through the model, as a leader would, but in a few commits."""
    with contextlib.closing(sqlite.open_for_writing(store, STORE_SCHEMA, check=False)) as db:
        [workspace] = records.workspaces(db)
        for first in range(0, TURNS, 100):
            db.execute("BEGIN")
            steps = [
                step
                for turn_id in map("t{}".format, range(first, first + 100))
                for step in (
                    QueueTurn(workspace.id, turn_id, "look into the failing test, and say what you find"),
                    StartTurn(workspace.id, turn_id),
                    EndTurn(workspace.id, turn_id, TurnState.ANSWERED, _ANSWER),
                )
            ]
            assert engine.execute(Tx(db), *steps).applied
            db.execute("COMMIT")
