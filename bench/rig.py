"""Real processes of topicbus against the lean server, with default settings but for pacing, which is off."""

import contextlib
import json
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from bench import server
from topicbus.testing import Cluster, Process, Workspace, wait_for
from topicbus_leader.api import read_status
from topicbus_shared.journal.schema import journal_files

GAP_S = 0.02  # Between single updates, so that each finds every process idle.
REPOSITORY = Path(__file__).parents[1]


class Rig(Cluster):
    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.server = subprocess.Popen(
            [sys.executable, server.__file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.configure(
            api_url=f"http://127.0.0.1:{int(self.server.stdout.readline())}",
            owner=server.OWNER,
            activity="",
            dashboard="",
        )
        self.env |= {
            "TELEGRAM_BOT_TOKEN": server.TOKEN,
            "BENCH_SOCKET": str(self.root / "times"),
            "PYTHONPATH": str(REPOSITORY),
        }
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
        self._times = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._times.bind(self.env["BENCH_SOCKET"])
        self._times.settimeout(120)
        self.followers: list[Process] = []
        self.threads = [1]

    def _has_polled_since(self, began: float) -> bool:
        """The lean server logs no calls. It keeps each update until a poll comes, so nothing need wait."""
        return True

    def serve(
        self,
        followers: int,
        runner: Sequence[str] = ("--handler", "bench.handlers:work"),
        *,
        in_git: bool = False,
    ) -> None:
        """A leader, and this many followers more."""
        if not self.followers:
            self.leader = self.lead()
        for _ in range(followers):
            (directory := self.root / f"w{len(self.followers)}").mkdir()
            if in_git:
                subprocess.run(["git", "clone", "--quiet", REPOSITORY, directory], check=True)
            workspace = Workspace(self, directory.name, directory, ())
            workspace.process = self.spawn("follow", str(directory), *runner, "--no-promote")
            workspace.process.wait_until(workspace.is_online, f"{workspace.name} to come online")
            self.followers.append(workspace.process)
        wait_for(lambda: not any(each.unsent for each in read_status(self.home).workspaces))
        self.threads = [each.thread_id for each in read_status(self.home).workspaces]

    def push(self, count: int, text: str, threads: Sequence[int] = ()) -> float:
        """Returns when they became available."""
        print(json.dumps([threads or self.threads, count, text]), file=self.server.stdin, flush=True)
        return float(self.server.stdout.readline())

    def latency(self) -> float:
        self.push(1, "time {}", self.threads[:1])
        return self.heard_after()

    def heard_after(self) -> float:
        """Waits for an agent to say how long its prompt took to reach it."""
        return float(self._times.recv(100))

    def latencies(self, count: int) -> list[float]:
        return [time.sleep(GAP_S) or self.latency() for _ in range(count)]

    def admit(self, count: int) -> float:
        """Seconds from a burst being available until the followers' journals have all of it."""
        with contextlib.ExitStack() as stack:
            journals = [
                stack.enter_context(contextlib.closing(sqlite3.connect(path)))
                for path in journal_files(self.home)
            ]

            def admitted() -> int:
                return sum(
                    each.execute("SELECT delivery_cursor FROM journal").fetchone()[0] for each in journals
                )

            goal, began = (
                admitted() + count,
                self.push(count, "look into the failing test, and say what you find"),
            )
            wait_for(lambda: admitted() >= goal, 600, 0.01)
            return time.monotonic() - began

    def cost(self, count: int) -> float:
        """The leader's and the followers' CPU for each of this many updates."""
        pids = [each.pid for each in (self.leader, *self.followers)]
        before_s = cpu_s(*pids)
        self.admit(count)
        time.sleep(0.1)  # For what they put off.
        return (cpu_s(*pids) - before_s) / count

    def hold(self) -> None:
        """Starts a long turn in each workspace, as an agent's would be."""
        self.push(len(self.threads), "hold")
        wait_for(
            lambda: all(
                each.state == "working" and not each.waiting for each in read_status(self.home).workspaces
            )
        )

    def close(self) -> None:
        super().close()
        self._times.close()
        self.server.kill()
        self.server.communicate()


@contextlib.contextmanager
def rig() -> Iterator[Rig]:
    with tempfile.TemporaryDirectory() as root, contextlib.closing(Rig(Path(root))) as made:
        yield made


def cpu_s(*pids: int) -> float:
    """From the scheduler's own count where there is one, since ticks are too coarse for an idle process."""
    total = 0.0
    for pid in pids:
        threads = list(Path(f"/proc/{pid}/task").glob("*/schedstat"))
        exact_s = sum(int(each.read_text().split()[0]) for each in threads) / 1e9
        total += exact_s or sum(psutil.Process(pid).cpu_times()[:2])
    return total


def rss_mib(pid: int) -> float:
    return psutil.Process(pid).memory_info().rss / 2**20
