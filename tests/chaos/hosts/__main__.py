"""The fault run on three hosts. `python -m tests.chaos --mode hosts` starts it in a namespace."""

import argparse
import contextlib
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos import checker, summary
from tests.chaos.hosts.harness import FAULTS, LEASE_S, MOVE, HostChaos, schedule
from tests.chaos.hosts.machines import Site
from tests.support.cluster import Cluster

PROMPTS_PER_FAULT = 50


def figures(chaos, history):
    logs = "".join(chaos.cluster.logs().values())
    answers = [answer for posts in history.posts.values() for _, answer in checker.endings(posts)]
    repeats = sum(checker.REPEAT in post.text for posts in history.posts.values() for post in posts)
    faults = {name.replace("_", " "): chaos.done[name] for name in FAULTS}
    return {
        "in all": {"prompts": sum(map(len, history.sent.values())), "faults": sum(faults.values())},
        "faults": faults,
        "prompts": {"answered": len(answers) - answers.count(None), "interrupted": answers.count(None)},
        "moves": {"prompts moved": len({*history.sent.get(MOVE[0], ())} & {*history.started[MOVE[1]]})},
        "cleanup": {
            "departures": chaos.kills["churn"],
            "calls to delete a topic": chaos.cluster.count_deletions(),
        },
        "recovery": {"epochs": logs.count("Leading: pid"), "handovers": logs.count("Handing over")},
        "Telegram": {"calls": len(history.callers), "marked as possible repeats": repeats},
    }


def save_evidence(chaos):
    summary.save_calls_and_posts(chaos)
    events = sorted([*chaos.diary, *chaos.site.telegram.calls])
    (chaos.cluster.root / "hosts.txt").write_text("".join(f"{at:.3f} {a} {b}\n" for at, a, b in events))


def run(seed, faults, prompts, has_churn):
    began, shown = time.monotonic(), set()
    cluster = Cluster(Path(tempfile.mkdtemp(prefix="topicbus-chaos-")))
    print(f"Mode hosts, seed {seed}, lease {LEASE_S} s. Logs are in {cluster.root}", flush=True)

    def show_progress():
        if (count := sum(chaos.done[name] for name in FAULTS)) % 10 == 0 and count not in shown:
            shown.add(count)
            print(f"{time.monotonic() - began:5.0f} s: {count} of {len(faults)} faults", flush=True)

    with contextlib.closing(cluster), contextlib.closing(Site(cluster)) as site:
        chaos = HostChaos(site, seed, has_churn)
        try:
            history = chaos.run(faults, prompts, show_progress)
            found, counts = chaos.faults(history), figures(chaos, history)
        finally:
            save_evidence(chaos)
    return summary.conclude(cluster, counts, found, began)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--faults", type=int, default=100)
parser.add_argument("--only", nargs="+", choices=FAULTS, help="these faults, and no cleanup of topics")
parser.add_argument("--prompts", type=int)
options = parser.parse_args()
series = options.only or schedule(options.seed, options.faults)
sys.exit(not run(options.seed, series, options.prompts or PROMPTS_PER_FAULT * len(series), not options.only))
