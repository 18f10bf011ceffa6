"""The long fault runs. With no --mode: default settings, then unpaced, and then hosts."""

import argparse
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from tests.chaos import summary
from tests.chaos.harness import Chaos, schedule
from tests.chaos.hosts.network import isolated
from tests.chaos.modes import MODES
from tests.support.cluster import Cluster

PROGRESS_EVERY_S = 30


def run(name, seed, prompts, kills, scenes):
    """Returns whether every promise held. If not, its directory stays."""
    if name == "hosts":
        return run_hosts(seed, prompts, kills)
    mode, began = MODES[name], time.monotonic()
    kills = kills or mode.kills
    mode = replace(mode, scenes_per_kill=scenes / kills) if scenes else mode
    events = schedule(seed, prompts or mode.prompts * kills // mode.kills, kills, mode)
    cluster = Cluster(Path(tempfile.mkdtemp(prefix="topicbus-chaos-")))
    print(
        f"Mode {name}, seed {seed}: {events[-1][0]:.0f} s of faults. Logs are in {cluster.root}", flush=True
    )
    shown_at = began

    def show_progress():
        nonlocal shown_at
        if time.monotonic() > shown_at + PROGRESS_EVERY_S:
            shown_at, killed = time.monotonic(), chaos.kills.total() - chaos.kills["churn"]
            waiting = sum(
                workspace["waiting"] + workspace["unsent"] for workspace in cluster.status()["workspaces"]
            )
            counts = f"{summary.count_prompts(chaos):,} prompts, {killed:,} of {kills:,} kills"
            print(
                f"{shown_at - began:5.0f} s: {counts}, {waiting:,} prompts and messages waiting", flush=True
            )

    try:
        chaos = Chaos(cluster, seed, mode)
        try:
            history = chaos.run(events, show_progress)
            faults, figures = chaos.faults(history), summary.figures(chaos, history)
        finally:
            summary.save_evidence(chaos)
    finally:
        cluster.close()

    return summary.conclude(cluster, figures, faults, began)


def run_hosts(seed, prompts, kills):
    given = {"seed": seed, "prompts": prompts, "faults": kills}
    flags = [f"--{name}={value}" for name, value in given.items() if value is not None]
    return subprocess.run(isolated("tests.chaos.hosts", *flags)).returncode == 0


parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
parser.add_argument("--mode", choices=[*MODES, "hosts"])
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--kills", type=int, help="with hosts, faults; sets the run's length too")
parser.add_argument("--prompts", type=int, help="plain prompts; by default in proportion to the kills")
parser.add_argument("--scenes", type=int, help="approvals, steers, files and the like; also in proportion")
options = parser.parse_args()
names = [options.mode] if options.mode else ["default", "unpaced", "hosts"]
sys.exit(not all(run(name, options.seed, options.prompts, options.kills, options.scenes) for name in names))
