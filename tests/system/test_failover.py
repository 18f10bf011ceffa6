"""Standbys, promotion, yielding and frozen leaders."""

import contextlib
import os
import signal
import sqlite3
import time

import pytest

from tests.support.cluster import SCRIPTED, is_running, wait_for


def leader_of(cluster, other_than=None):
    return wait_for(lambda: (found := cluster.status()["leader"]) and found["pid"] != other_than and found)


def test_a_standby_does_nothing_until_the_leader_dies(cluster, leader, api):
    standby = cluster.stand_by()
    topic = api.topic
    assert "Leading" not in standby.log and "Polling" not in standby.log
    assert (cluster.status()["leader"]["pid"], len(cluster.sim.calls("setMyCommands"))) == (leader.pid, 1)
    leader.kill()

    assert api.ask("hi").text == "echo: hi"
    status = cluster.status()
    assert (status["leader"]["pid"], status["leader"]["epoch"], status["standbys"]) == (standby.pid, 2, [])
    assert (api.topic, api.status["generation"]) == (topic, 2)
    assert not api.saying("offline")


def test_a_follower_works_on_with_no_leader_and_nothing_is_lost(cluster, leader, api):
    api.hold()
    api.queue("one", "two")
    leader.kill()
    api.say("three")
    api.release()
    wait_for(lambda: api.started == ["hold", "one", "two"])

    cluster.lead()
    api.hears("echo: three")
    assert api.answers == ["echo: hold", "echo: one", "echo: two", "echo: three"]
    assert api.started == ["hold", "one", "two", "three"]


def test_an_approval_survives_a_failover(cluster, leader):
    agent = cluster.follow("api", "--acp", SCRIPTED)
    approval = agent.ask("ask")
    leader.stop()
    cluster.user.tap(approval, "Allow once")

    cluster.lead()
    assert agent.hears("chose").text == "chose y"


def test_followers_promote_one_leader_which_leaves_with_the_last_of_them(cluster):
    workspaces = [cluster.follow(name, promote=True) for name in ("a", "b", "c")]
    first = leader_of(cluster)
    assert first["promoted"] and "promoted" in cluster.run("status").stdout
    assert f"Leading: pid {first['pid']}" in cluster.home.leader_log.read_text()

    os.kill(first["pid"], signal.SIGKILL)
    second = leader_of(cluster, other_than=first["pid"])
    assert [each.ask("hi").text for each in workspaces] == ["echo: hi"] * 3
    assert leader_of(cluster)["epoch"] == 2

    for each in workspaces[:2]:
        each.process.stop()
    assert workspaces[2].ask("still").text == "echo: still"
    workspaces[2].process.stop()
    wait_for(lambda: not is_running(second["pid"]))


@pytest.mark.installed
def test_a_promoted_leader_yields_to_one_started_by_hand(cluster):
    api = cluster.follow("api", promote=True)
    promoted = leader_of(cluster)["pid"]
    by_hand = cluster.lead()

    assert api.ask("hi").text == "echo: hi"
    assert leader_of(cluster)["pid"] == by_hand.pid
    wait_for(lambda: not is_running(promoted))


def test_a_promoted_leader_that_cannot_start_is_explained_and_not_restarted_in_a_loop(cluster):
    cluster.sim.revoke_token()
    follower = cluster.workspace("api", promote=True).start(wait=False).process

    wait_for(lambda: len(cluster.sim.calls("getMe")) == 3)
    first, _, third = cluster.sim.calls("getMe")[:3]
    assert "wrong or revoked" in follower.log and third.at - first.at >= 3


def test_a_standby_replaces_a_frozen_leader_but_not_early(cluster, leader, api):
    cluster.configure(frozen_after=3)
    standby = cluster.stand_by()
    paused_at = time.monotonic()
    leader.pause()

    assert api.ask("hi").text == "echo: hi"
    assert leader.exit_status() == -signal.SIGKILL
    assert leader_of(cluster)["pid"] == standby.pid
    assert min(call.at for call in cluster.sim.calls("getMe") if call.at > paused_at + 0.5) - paused_at >= 2.9


def test_a_follower_replaces_a_frozen_leader_even_one_it_has_never_met(cluster, leader):
    cluster.configure(frozen_after=2)
    leader.pause()
    api = cluster.follow("api", promote=True)
    assert leader.exit_status() == -signal.SIGKILL

    promoted = leader_of(cluster)["pid"]
    os.kill(promoted, signal.SIGSTOP)
    assert api.ask("hi").text == "echo: hi"
    assert not is_running(promoted)


def test_with_frozen_after_0_a_paused_leader_is_left_alone(cluster, leader):
    cluster.configure(frozen_after=0)
    cluster.stand_by()
    api = cluster.follow("api", promote=True)
    leader.pause()
    for _ in range(3):  # Each waits 2 s for an answer, so together they outlast the default.
        cluster.has_problem("does not answer")

    leader.resume()
    assert api.ask("hi").text == "echo: hi"
    assert leader_of(cluster)["pid"] == leader.pid


def test_an_observer_that_was_stalled_too_kills_nobody(cluster, leader):
    """As when a laptop wakes, and the observer happens to run first."""
    cluster.configure(frozen_after=4)
    standby = cluster.stand_by()
    leader.pause()
    time.sleep(1)  # The fault itself: long enough for the standby to start counting,
    standby.pause()
    time.sleep(4)  # and then to sleep through its limit.
    standby.resume()
    time.sleep(0.5)
    leader.resume()

    wait_for(lambda: cluster.status()["standbys"] == [standby.pid])
    assert leader_of(cluster)["pid"] == leader.pid


def test_a_leader_in_a_long_migration_is_not_taken_for_frozen(cluster, leader):
    leader.stop()
    cluster.configure(frozen_after=2)
    with contextlib.closing(sqlite3.connect(cluster.home.store, isolation_level=None)) as blocker:
        blocker.execute("BEGIN IMMEDIATE")  # Holds up its first commit, as a migration would.
        slow = cluster.spawn("leader")
        cluster.has_problem("is starting")
        cluster.spawn("leader").wait_for_log("standby")
        time.sleep(4)

    assert leader_of(cluster)["pid"] == slow.pid


@pytest.mark.long
def test_a_silent_follower_is_offline_but_nobody_takes_its_work(cluster, api):
    web = cluster.follow("web")
    held = api.hold()
    api.process.pause()
    api.say("later")
    api.hears("is offline")
    api.say("/move web")
    api.hears("silent but alive")
    assert (api.status["waiting"], web.started) == (1, [])

    api.process.resume()
    web.hears("echo: later")
    api.release()
    assert api.reply_to(held).text == "echo: hold"
    assert not api.saying("interrupted")


def test_a_promoted_leader_keeps_the_flags_of_the_one_it_replaces(cluster):
    cluster.use_group()
    cluster.configure(owner="", chat="")
    leader = cluster.lead("--owner", str(cluster.user.id), f"--chat={cluster.chat_id}")
    api = cluster.follow("api", promote=True)
    api.hears("slot A")
    leader.kill()
    assert api.ask("one").text == "echo: one"

    api.process.kill()
    os.kill(leader_of(cluster)["pid"], signal.SIGKILL)
    prompt = api.say("two")
    api.start(wait=False).process.wait_for_log("is not what the workspaces were set up with")
    cluster.spawn("leader", "--owner", str(cluster.user.id), f"--chat={cluster.chat_id}")
    assert api.reply_to(prompt).text == "echo: two"
