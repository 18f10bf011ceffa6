"""One leader starts, however many followers may start it, and whatever becomes of the one that does."""

import contextlib
import os
import signal
import sqlite3

import pytest

from tests.support.cluster import wait_for
from topicbus_follower import promotion_lock
from topicbus_follower.promotion_lock import PromotionLock, name_holder


def starters(followers):
    return [each for each in followers for _ in range(each.process.log.count("starting one"))]


@pytest.fixture
def followers(cluster, leader):
    return [cluster.follow(name, promote=True) for name in "abcd"]


@contextlib.contextmanager
def slow_starts(cluster):
    """In the block, a new leader waits at its check of the store, before anyone can know of it."""
    with contextlib.closing(sqlite3.connect(cluster.home.store, isolation_level=None)) as blocker:
        blocker.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
        yield


def lose_leader(leader, followers):
    """Kills the leader, and keeps the followers from acting on that until they are resumed."""
    for each in followers:
        each.process.pause()
    leader.kill()


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_a_slow_start_is_the_only_one_even_if_its_follower_is_lost(cluster, leader, followers, fate):
    chosen, *others = followers
    lose_leader(leader, followers)
    with slow_starts(cluster):
        chosen.process.resume()
        lock = cluster.home.promotion_lock
        wait_for(lambda: starters(followers) and f":{chosen.process.pid}," not in lock.read_text())
        os.kill(chosen.process.pid, fate)
        for each in others:
            each.process.resume()
            each.process.wait_for_log("Waiting for a leader")
        assert PromotionLock(lock).try_acquire() is None

    assert [each.ask("hi").text for each in others] == ["echo: hi"] * 3
    assert starters(followers) == [chosen]


def test_one_follower_takes_over_from_a_holder_that_is_frozen(cluster, leader, followers):
    frozen, *others = followers
    frozen.process.pause()
    with PromotionLock(cluster.home.promotion_lock).try_acquire() as lock:
        name_holder(lock, frozen.process.pid)
        leader.kill()
        assert [each.ask("hi").text for each in others] == ["echo: hi"] * 3

    frozen.process.resume()
    assert frozen.ask("hi").text == "echo: hi"
    assert len(starters(followers)) == 1


def test_a_holder_that_seems_to_run_is_passed_over_only_at_last_and_by_one(tmp_path, monkeypatch):
    first, second, third = (PromotionLock(tmp_path / "lock") for _ in range(3))
    monkeypatch.setattr(promotion_lock, "SUSPENDED_PATIENCE_S", 0)
    held = first.try_acquire()
    assert (second.try_acquire(), third.try_acquire()) == (None, None)

    later = promotion_lock.time.monotonic() + promotion_lock.PATIENCE_S
    monkeypatch.setattr(promotion_lock.time, "monotonic", lambda: later)
    with second.try_acquire():
        assert third.try_acquire() is None
        held.close()
        assert third.try_acquire() is None
    third.try_acquire().close()
