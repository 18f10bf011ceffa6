"""The long fault runs. With no --mode, the one with default settings and then the unpaced one."""

import argparse
import shutil
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from tests.chaos import summary
from tests.chaos.harness import Chaos, schedule
from tests.chaos.modes import MODES
from tests.support.cluster import Cluster

PROGRESS_EVERY_S = 30


def run(name, seed, prompts, kills, scenes):
    """Returns whether every promise held. If not, its directory stays."""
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

    for heading, counts in figures.items():
        print(f"{heading}: " + ", ".join(f"{what} {count:,}" for what, count in counts.items()))
    print(f"{len(faults)} violations in {time.monotonic() - began:.0f} s", *faults[:50], sep="\n")
    if faults:
        print(f"The logs, the stores and the evidence stay in {cluster.root}")
    else:
        shutil.rmtree(cluster.root)
    return not faults


parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
parser.add_argument("--mode", choices=MODES)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--kills", type=int, help="sets the run's length too")
parser.add_argument("--prompts", type=int, help="plain prompts; by default in proportion to the kills")
parser.add_argument("--scenes", type=int, help="approvals, steers, files and the like; also in proportion")
options = parser.parse_args()
names = [options.mode] if options.mode else ["default", "unpaced"]
sys.exit(not all(run(name, options.seed, options.prompts, options.kills, options.scenes) for name in names))
