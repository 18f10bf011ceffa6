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
from tests.support.cluster import Cluster, query, wait_for
from topicbus_shared.config.settings import Settings
from topicbus_shared.process.leader_record import current_leader

ROUNDS = 9
CROWD_LIMITS = {40: 3, 100: 5}  # Cold starts until all are back, by the number of followers.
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


def all_back_s(cluster: Cluster) -> float:
    """From killing the leader until every follower is online with the next, by the leader's store."""
    time.sleep(1 + random.random())
    leader = current_leader(cluster.home)
    assert leader is not None
    back = f"SELECT epoch > {leader.epoch} AND NOT (SELECT count(offline_since) FROM links) FROM leader"
    began = time.monotonic()
    os.kill(leader.birth.pid, signal.SIGKILL)
    wait_for(lambda: query(cluster.home.store, back))
    return time.monotonic() - began


def promotion(limits: dict[int, int] = CROWD_LIMITS) -> None:
    """The leader is killed under many followers, any of which may start the next."""
    cold_s, rounds = median(sample(cold_start, 5, promote=False)), 5
    with tempfile.TemporaryDirectory() as root, contextlib.closing(Cluster(Path(root))) as cluster:
        cluster.configure(max_slots=max(limits))
        cluster.lead()
        followers = []

        def leaders_started() -> int:
            return sum(follower.process.log.count("starting one") for follower in followers)

        for count, limit in limits.items():
            while len(followers) < count:
                batch = [cluster.workspace(f"w{len(followers) + n}", promote=True) for n in range(4)]
                followers += [workspace.start(wait=False) for workspace in batch]
                for workspace in batch:
                    workspace.process.wait_for_log("Online in slot")
            wait_for(cluster.has_sent_all)
            before = leaders_started()
            times = [all_back_s(cluster) for _ in range(rounds)]
            row(
                f"Killed under {count} followers: all back",
                spread(times),
                against(median(times) / cold_s, limit, "cold starts"),
            )
            row("  Leaders started for each kill", f"{(leaders_started() - before) / rounds:g}")
