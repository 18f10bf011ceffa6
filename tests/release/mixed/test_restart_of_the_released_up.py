"""The release's `up` knows no restart, and its signal would kill it."""

import json

from tests.release.support.cluster import wait_until


def test_it_is_left_running_and_status_shows_its_leader_as_older(cluster, commands):
    cluster.command = commands["released"]
    up = cluster.spawn("up")
    wait_until("a leader", lambda: (status := cluster.read_status()) and status.leader)

    cluster.command = commands["current"]
    restart = cluster.spawn("restart")

    assert restart.exit_status() == 1 and "cannot restart in place" in restart.log
    assert cluster.spawn("up").exit_status() == 1, "both versions take the same lock"
    (leader,) = json.loads(cluster.run("status", "--json"))["outdated"]
    assert (leader["role"], leader["build"]) == ("leader", "0.1.0") and up.running
