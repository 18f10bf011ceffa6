"""The long power-loss run: `python -m tests.power --seed N --seeds N`. Each seed is a new machine."""

import argparse
import contextlib
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.chaos import checker
from tests.power.disk import Loss, build_shim, why_unavailable
from tests.power.machine import Machine
from tests.power.story import ACTS, Story, Violation
from tests.support import warm

parser = argparse.ArgumentParser(prog="python -m tests.power", description=__doc__)
parser.add_argument("--seed", type=int, default=1, help="the first seed")
parser.add_argument("--seeds", type=int, default=20, help="how many seeds to run")
parser.add_argument(
    "--acts", nargs="*", choices=ACTS, default=ACTS, help="what the user does after the start"
)
parser.add_argument("--rounds", type=int, default=2, help="how often each act comes in a seed")
parser.add_argument("--loss", choices=[loss.value for loss in Loss], help="only this kind of loss")
parser.add_argument("--installed", action="store_true", help="start the installed command, which is slower")
parser.add_argument(
    "--no-syncs", action="store_true", help="make the shim ignore syncs, so that the run fails"
)
options = parser.parse_args()
if reason := why_unavailable():
    sys.exit(f"Cannot run: {reason}.")

root = Path(tempfile.mkdtemp(prefix="topicbus-power-"))
print(f"Logs and disks of failed seeds stay in {root}", flush=True)
shim = build_shim(root)
losses = (Loss(options.loss),) if options.loss else tuple(Loss)
began, cuts, answers, steps, failed = time.monotonic(), [], [], Counter(), []
with contextlib.nullcontext() if options.installed else warm.server(LD_PRELOAD=str(shim)) as server:
    for seed in range(options.seed, options.seed + options.seeds):
        acts = list(options.acts) * options.rounds
        random.Random(seed).shuffle(acts)
        (directory := root / str(seed)).mkdir()
        with contextlib.closing(Machine(directory, shim, server, syncs=not options.no_syncs)) as machine:
            story = Story(machine, seed, losses)
            try:
                story.run(acts)
            except Violation as violation:
                failed.append(seed)
                print(f"Seed {seed} FAILED. {story.describe_cuts()}\n{violation}\n", flush=True)
            cuts += story.cuts
            steps += machine.disk.steps
            answers += [end for posts in story.history().posts.values() for _, end in checker.endings(posts)]
        if seed not in failed:
            shutil.rmtree(directory)

figures = {
    "seconds": round(time.monotonic() - began),
    "seeds": options.seeds,
    "cuts": len(cuts),
    "cuts by act": dict(Counter(cut.act for cut in cuts)),
    "cuts by loss": dict(Counter(cut.loss.value for cut in cuts)),
    "cuts by the call that they came before": dict(Counter(cut.before.split()[0] for cut in cuts)),
    "syncs": steps["fsync"] + steps["syncfs"],
    "prompts answered": sum(answer is not None for answer in answers),
    "prompts interrupted": answers.count(None),
    "seeds with a violation": f"{len(failed)} {failed or ''}",
}
print(*(f"{name}: {value}" for name, value in figures.items()), sep="\n")
if not failed:
    shutil.rmtree(root)
sys.exit(bool(failed))
