"""The long run: `make chaos`, or `python -m tests.chaos --seed N --prompts N --kills N`."""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos import checker
from tests.chaos.harness import Chaos, schedule
from tests.support.cluster import Cluster

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--prompts", type=int, default=10_000)
parser.add_argument("--kills", type=int, default=500)
options = parser.parse_args()

cluster = Cluster(Path(tempfile.mkdtemp(prefix="topicbus-chaos-")))
print(f"Seed {options.seed}; logs in {cluster.root}", flush=True)
began = time.monotonic()
try:
    chaos = Chaos(cluster, options.seed)
    history = chaos.run(schedule(options.seed, options.prompts, options.kills))
    faults = chaos.faults(history)
    logs = "".join(cluster.logs().values())
finally:
    cluster.close()

answers = [answer for posts in history.posts.values() for _, answer in checker.endings(posts)]
moved = set(history.sent["source"]) & set(history.started["target"])
figures = {
    "seconds": round(time.monotonic() - began),
    "prompts": sum(map(len, history.sent.values())),
    "kills": f"{chaos.kills.total()} {dict(chaos.kills)}",
    **chaos.done,
    "epochs": logs.count("Leading: pid"),
    "promoted leaders": logs.count(", promoted"),
    "frozen leaders ended": logs.count("is frozen"),
    "recoveries by a leader": logs.count("Recovered "),
    "prompts moved": len(moved),
    "calls to delete a topic": len(cluster.sim.calls("deleteForumTopic")),
    "answered": sum(answer is not None for answer in answers),
    "interrupted": answers.count(None),
    "marked as possible repeats": sum(
        checker.REPEAT in p.text for posts in history.posts.values() for p in posts
    ),
    "violations": len(faults),
}
print(*(f"{name}: {value}" for name, value in figures.items()), *faults[:50], sep="\n")
if not faults:
    shutil.rmtree(cluster.root)
sys.exit(bool(faults))
