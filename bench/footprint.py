"""Memory, idle CPU, a long soak, and how fast the command line starts."""

import shlex
import subprocess
import sys
import time
from pathlib import Path

from bench.report import against, median, row, spread
from bench.rig import Rig, cpu_s, rig, rss_mib
from topicbus.testing import wait_for
from topicbus_leader.views.status import read_status
from topicbus_shared.base.ids import workspace_id
from topicbus_shared.journal.schema import journal_file

SOAK = 200_000
_STEP = 2000
_RETENTION_S = 20
_IDLE_S = 30


def idle() -> None:
    """After each has answered ten prompts."""
    with rig() as ours:
        ours.serve(25)
        ours.serve(1, ("--acp", shlex.join([sys.executable, "-m", "topicbus.demo.agent"])))
        _answer(ours, 260)
        time.sleep(12)
        pids = [each.pid for each in (ours.leader, *ours.followers)]
        before_s = cpu_s(*pids)
        time.sleep(_IDLE_S)
        share = (cpu_s(*pids) - before_s) / _IDLE_S * 100
        for name, pid, limit in (
            ("leader", pids[0], 66),
            ("follower", pids[1], 49.5),
            ("ACP follower", pids[-1], 77),
        ):
            row(f"Idle memory, {name}", "", against(rss_mib(pid), limit, "MiB"))
        row("Idle CPU, a leader and 26 followers", "", against(share, 2, "% of a core"))


def soak() -> None:
    with rig() as ours:
        ours.configure(transcript_days=_RETENTION_S / 86_400)
        ours.serve(2)
        ours.threads += ours.threads[:1] * 2  # So that one journal passes the 100,000 ids that it remembers.
        began = time.monotonic()
        for done in range(_STEP, SOAK + 1, _STEP):
            _answer(ours, _STEP)
            if done % (SOAK // 5) == 0:
                memory = f"{rss_mib(ours.leader.pid):.1f} MiB; {rss_mib(ours.followers[0].pid):.1f} MiB"
                first = journal_file(ours.home.workspace(workspace_id(str(ours.root / "w0"), "w0")))
                sizes = f"store {_mib(ours.home.store):.1f} MiB; journal {_mib(first):.1f} MiB"
                row(f"Soak, {done:,} answered: leader; follower", memory, sizes)
        row("Soak, prompts answered", f"{SOAK / (time.monotonic() - began):,.0f} a second")


def commands() -> None:
    topicbus = str(Path(sys.executable).with_name("topicbus"))
    with rig() as ours:
        ours.serve(3)
        lines = {"import typer, rich.console": [sys.executable, "-c", "import typer, rich.console"]}
        lines |= {
            f"topicbus {words}": [topicbus, *words.split()] for words in ("--help", "status", "status --json")
        }
        times: dict[str, list[float]] = {name: [] for name in lines}
        for _ in range(31):
            for name, line in lines.items():
                began = time.monotonic()
                subprocess.run(line, env=ours.env, check=True, capture_output=True)
                times[name].append(time.monotonic() - began)
    base = median(next(iter(times.values())))
    for name, each in times.items():
        row(
            name,
            spread(each),
            against(median(each) / base, 2, "× that") if name.startswith("topicbus") else "",
        )


def _answer(ours: Rig, count: int) -> None:
    ours.push(count, "answer this")
    ours.latency()  # Behind them all, so the leader has them once this has run.
    wait_for(
        lambda: all(each.state == "idle" and not each.unsent for each in read_status(ours.home).workspaces),
        600,
        0.2,
    )


def _mib(store: Path) -> float:
    return sum(each.stat().st_size for each in store.parent.glob(f"{store.name}*")) / 2**20
