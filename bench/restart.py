"""What `topicbus restart` costs the chat, and what the supervisor holds when it is idle."""

import subprocess
import time

from bench.report import against, row, spread
from bench.rig import Rig, cpu_s, rig, rss_mib
from topicbus.testing import Process, wait_for
from topicbus_follower.launch import TOPICBUS_COMMAND
from topicbus_leader.api import read_status

WORKSPACES = 10
_RESTARTS = 3
_IDLE_S = 20


def restart() -> None:
    """Prompts go to one workspace all the while, so the slowest shows the longest that any waited."""
    with rig() as ours:
        up = _start_up(ours)
        durations_s, slowest_s = [], []
        for _ in range(_RESTARTS):
            began, latencies_s = time.monotonic(), []
            command = subprocess.Popen(
                [*TOPICBUS_COMMAND, "restart"], env=ours.env, stdout=subprocess.DEVNULL
            )
            while command.poll() is None:
                latencies_s += ours.latencies(1)
            assert command.returncode == 0
            durations_s.append(time.monotonic() - began)
            slowest_s.append(max(latencies_s))
        row(f"Restart, {WORKSPACES} workspaces", spread(durations_s))
        row("Slowest prompt during a restart", spread(slowest_s))

        time.sleep(5)
        before_s = cpu_s(up.pid)
        time.sleep(_IDLE_S)
        share = (cpu_s(up.pid) - before_s) / _IDLE_S * 100
        leader_mib = rss_mib(read_status(ours.home).leader.pid)
        row("Idle supervisor", f"{rss_mib(up.pid):.1f} MiB", f"{share:.2f} % of a core")
        row("Idle memory, with the leader", "", against(rss_mib(up.pid) + leader_mib, 150, "MiB"))


def _start_up(ours: Rig) -> Process:
    tables = ""
    for number in range(WORKSPACES):
        (directory := ours.root / f"w{number}").mkdir()
        tables += f'[[workspaces]]\npath = "{directory}"\nhandler = "bench.handlers:work"\n'
    ours.home.state.mkdir()
    ours.home.config_file.write_text(tables)
    up = ours.spawn("up")

    def threads() -> list[int]:
        status = ours.read_status()
        return (
            [each.thread_id for each in status.workspaces if each.online and each.thread_id] if status else []
        )

    wait_for(lambda: len(threads()) == WORKSPACES, 120)
    ours.threads = threads()
    return up
