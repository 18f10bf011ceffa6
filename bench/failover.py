"""How long Telegram goes unpolled when a leader is lost, beside a leader's cold start in the same run."""

import contextlib
import os
import random
import signal
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from bench.report import against, median, row, spread
from tests.support.cluster import Cluster, wait_for
from topicbus_shared.config.settings import Settings
from topicbus_shared.process.leader_record import current_leader

ROUNDS = 9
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


def failover() -> None:
    cold = sample(cold_start, ROUNDS, promote=False)
    row("A leader's cold start", spread(cold))
    for name, standby, limit in (("a standby", True, 0.1), ("promotion", False, 1.5)):
        times = sample(takeover(signal.SIGKILL, standby=standby), ROUNDS, promote=not standby)
        row(
            f"Killed, replaced by {name}",
            spread(times),
            against(median(times) / median(cold), limit, "cold starts"),
        )
        times = sample(takeover(signal.SIGSTOP, standby=standby), ROUNDS // 3, promote=not standby)
        row(
            f"Frozen, replaced by {name}",
            spread(times),
            f"frozen_after + {median(times) - FROZEN_AFTER_S:.2f} s",
        )
