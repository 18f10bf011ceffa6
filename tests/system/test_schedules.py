"""Schedules with real processes: sleep, and the command line."""

import json

from tests.support.cluster import wait_for
from tests.support.machine import opened, set_up, start_up


def listed(cluster):
    return json.loads(cluster.ok("schedule", "list", "--json"))


def test_a_schedule_wakes_a_sleeping_workspace_and_is_listed_with_no_leader(cluster):
    cluster.configure(sleep_after=0.3)
    project = f'[[projects]]\npath = "{cluster.root}/code/api"\nexec = "cat"'
    env = set_up(cluster, "api", agents=(), config=project)
    up = start_up(cluster, env)
    cluster.ok("workspace", "open", str(cluster.root / "code/api"), **env)
    api = opened(cluster, "api")
    api.has_status(asleep=True, pid=None)

    api.say("/schedule 1s wake up")
    wait_for(lambda: "wake up" in [message.text for message in api.messages])

    assert "(Asia/Tokyo)" in cluster.ok(
        "schedule", "add", "api", "triage", "--cron", "0 9 29 2 *", "--zone", "tokyo"
    )
    up.stop()
    assert "No leader is running" in cluster.refused("schedule", "add", "api", "never", "--at", "1h")
    [schedule] = listed(cluster)
    assert (schedule["workspace"], schedule["cron"], schedule["runs"]) == ("api", "0 9 29 2 *", 0)
