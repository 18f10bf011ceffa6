"""Latency and throughput, beside the floor and a plain bot. They take turns, so that drift hits all alike."""

import shlex
import subprocess
import sys
import time
from pathlib import Path

from bench import agent, handlers
from bench.floor import Floor
from bench.report import against, median, row, spread
from bench.rig import cpu_s, rig

BURST = 10_000
_ROUNDS = 10
_SAMPLES = 50  # In a round.
_CHECKPOINT_GAP_S = 0.2  # Enough for the last turn's closing checkpoint to be done.


def latency() -> dict[str, list[float]]:
    with rig() as ours, rig() as plain:
        floor = Floor(ours)
        ours.serve(1)
        plain.start([sys.executable, handlers.__file__])
        plain.latencies(20), ours.latencies(20)
        times = {"the floor": [], "aiogram, in memory": [], "topicbus": []}
        tight, used_s = [], cpu_s(ours.server.pid)
        for _ in range(_ROUNDS):
            for each, source in zip(times.values(), (floor, plain, ours), strict=True):
                each += source.latencies(_SAMPLES)
            tight += floor.latencies(_SAMPLES, gap_s=0)
        used_s = (cpu_s(ours.server.pid) - used_s) / _ROUNDS / _SAMPLES
    base, theirs, own = map(median, times.values())
    row("Floor", spread(times["the floor"]))
    row("Floor, with no pause between updates", spread(tight))
    row("aiogram: update to handler", spread(times["aiogram, in memory"]), f"{theirs / base:.2f} × the floor")
    row("topicbus: update to handler", spread(times["topicbus"]), against(own / base, 4, "× the floor"))
    row("", "", against(own / median(tight), 3, "× the floor with no pause"))
    row("", "", f"{own / theirs:.2f} × aiogram")
    row("The server's CPU for one update", f"{used_s * 1000:.2f} ms", "with the calls that follow from it")
    return times


def repository() -> None:
    """From an update to an ACP agent, where a checkpoint must be taken first and where none is."""
    runner = ("--acp", shlex.join([sys.executable, agent.__file__]))
    with rig() as outside, rig() as inside:
        outside.serve(1, runner)
        inside.serve(1, runner, in_git=True)
        sources = (outside.latency, inside.latency, lambda: _git_status_s(inside.root / "w0"))
        rounds = [[time.sleep(_CHECKPOINT_GAP_S) or source() for source in sources] for _ in range(105)]
    plain, checkpointed, status = zip(*rounds[5:], strict=True)  # The first ones start the agent.
    row("Update to ACP agent, outside git", spread(plain))
    row("`git status` in a clone of this project", spread(status))
    row(
        "Update to ACP agent, in that clone",
        spread(checkpointed),
        against((median(checkpointed) - median(plain)) / median(status), 1.25, "× `git status` more"),
    )


def _git_status_s(directory: Path) -> float:
    began = time.monotonic()
    subprocess.run(["git", "status"], cwd=directory, check=True, capture_output=True)
    return time.monotonic() - began


def burst() -> None:
    rates: dict[object, list[float]] = {"floor": [], 1: [], 8: []}
    for _ in range(5):
        for followers in (1, 8):
            with rig() as ours:
                floor = Floor(ours)
                ours.serve(followers)
                ours.hold()
                rates["floor"].append(floor.rate(BURST))
                used_s = cpu_s(ours.server.pid)
                rates[followers].append(BURST / ours.admit(BURST))
                used_s = cpu_s(ours.server.pid) - used_s
    with rig() as plain:
        plain.start([sys.executable, handlers.__file__])
        plain.latency()
        began = plain.push(BURST - 1, "nothing")
        plain.latency()
        theirs = BURST / (time.monotonic() - began)
    base = median(rates.pop("floor"))
    row("Floor, in batches of 100", f"{base:,.0f} updates/s")
    row("aiogram: a burst, handled", f"{theirs:,.0f} updates/s", f"{theirs / base:.2f} of the floor")
    for followers, each in rates.items():
        ratio = against(median(each) / base, 1 / 6, "of the floor", at_least=True)
        row(f"topicbus: a burst, admitted by {followers}", f"{median(each):,.0f} updates/s", ratio)
    row("The server's CPU for one update of a burst", f"{used_s / BURST * 1e6:.1f} µs")


def backlog() -> None:
    """The CPU of leader and follower, with a queue that is nearly full and one that is nearly empty."""
    with rig() as empty, rig() as full:
        for each in (empty, full):
            each.serve(1)
            each.hold()
        full.admit(97_900)
        for name, count, rounds in (("a single update", 1, 90), ("one of a burst", 400, 5)):
            pairs = [(empty.cost(count), full.cost(count)) for _ in range(rounds)]
            few, many = map(median, zip(*pairs, strict=True))
            row(
                f"CPU for {name}, 98,000+ waiting",
                f"{many * 1e6:,.0f} µs",
                against(many / few, 1.5, "× with under 2,100"),
            )


def crowd() -> None:
    with rig() as one, rig() as hundred:
        one.serve(1)
        hundred.serve(100)
        one.latencies(20), hundred.latencies(20)
        alone, among = [], []
        for _ in range(_ROUNDS):
            # Stopped afresh each round, before the leader has given it up, with deliveries unread.
            hundred.followers[-1].pause()
            hundred.push(10, "nothing", hundred.threads[-1:])
            among += hundred.latencies(_SAMPLES)
            hundred.followers[-1].resume()
            for process in hundred.processes:  # So that the one has the machine to itself.
                process.pause()
            alone += one.latencies(_SAMPLES)
            for process in hundred.processes:
                process.resume()
            time.sleep(1)
    row(
        "Latency with 100 followers, one stopped",
        spread(among),
        against(median(among) / median(alone), 1.5, "× with one"),
    )
