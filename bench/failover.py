"""How long Telegram goes unpolled when a leader is lost, beside a leader's cold start in the same run."""

import argparse
import contextlib
import os
import random
import signal
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from tests.support.cluster import Cluster, wait_for
from topicbus_shared.config import Settings
from topicbus_shared.leadership import current_leader

FROZEN_AFTER_S = Settings().frozen_after


def until_next_poll_s(cluster: Cluster, action: Callable[[], object]) -> float:
    """From `action` to a new leader's first getUpdates, by the simulator's clock."""
    time.sleep(1 + random.random())  # Let the machine go quiet, and vary the phase of the heartbeats.
    cluster.sim.clear_calls()
    began = time.monotonic()
    action()
    hello = wait_for(lambda: cluster.sim.calls("getMe"))[0]
    polls = wait_for(lambda: [call for call in cluster.sim.calls("getUpdates") if call.at > hello.at])
    return float(polls[0].at - began)


def cold_start(cluster: Cluster) -> float:
    taken_s = until_next_poll_s(cluster, lambda: cluster.spawn("leader"))
    cluster.processes[-1].stop()
    return taken_s


def takeover(number: int, *, standby: bool) -> Callable[[Cluster], float]:
    def measure(cluster: Cluster) -> float:
        if standby:
            cluster.stand_by()
        leader = current_leader(cluster.home)
        assert leader is not None
        return until_next_poll_s(cluster, lambda: os.kill(leader.birth.pid, number))

    return measure


def sample(measure: Callable[[Cluster], float], rounds: int, *, promote: bool) -> list[float]:
    with tempfile.TemporaryDirectory() as root, contextlib.closing(Cluster(Path(root))) as cluster:
        leader = cluster.lead()
        cluster.follow("api", promote=promote)
        if measure is cold_start:
            leader.stop()
        return [measure(cluster) for _ in range(rounds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    cold_s = 0.0
    print(f"{'':28}{'median':>10}{'worst':>10}")
    for name, measure, promote in (
        ("cold start", cold_start, False),
        ("killed, a standby", takeover(signal.SIGKILL, standby=True), False),
        ("killed, promotion", takeover(signal.SIGKILL, standby=False), True),
        ("frozen, a standby", takeover(signal.SIGSTOP, standby=True), False),
        ("frozen, promotion", takeover(signal.SIGSTOP, standby=False), True),
    ):
        times = sample(measure, rounds, promote=promote)
        median_s = statistics.median(times)
        cold_s = cold_s or median_s
        frozen = name.startswith("frozen")
        ratio = (
            f"frozen_after + {median_s - FROZEN_AFTER_S:.2f} s"
            if frozen
            else f"{median_s / cold_s:.2f} cold starts"
        )
        print(f"{name:28}{median_s * 1000:7.0f} ms{max(times) * 1000:7.0f} ms   {ratio}", flush=True)


if __name__ == "__main__":
    main()
