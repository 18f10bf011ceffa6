"""`topicbus status`, with and without a leader."""

import json
import re

import pytest

from tests.support.cluster import wait_for


def steady(status):
    """Drops what each renewal of a lease changes."""
    for host in status["hosts"]:
        del host["seen_at"], host["clock_ahead_s"]
    return status


@pytest.mark.installed
def test_status_works_before_anything_has_run_and_creates_nothing(cluster):
    status = json.loads(cluster.ok("status", "--json"))

    assert (status["leader"], status["standbys"], status["fences"], status["workspaces"]) == (
        None,
        [],
        [],
        [],
    )
    assert "Leader: none" in cluster.run("status").stdout
    assert not cluster.home.state.exists()


def test_status_shows_the_work_with_and_without_a_leader(cluster, leader, api):
    api.hold()
    api.queue("one", "two")
    wait_for(lambda: api.status["waiting"] == 2)

    assert cluster.status()["leader"].items() >= {"pid": leader.pid, "epoch": 1}.items()
    assert api.status == {
        "name": "api",
        "slot": "A",
        "path": str(api.path),
        "online": True,
        "pid": api.process.pid,
        "chat_id": cluster.chat_id,
        "thread_id": api.topic.thread_id,
        "generation": 1,
        "state": "working",
        "waiting": 2,
        "unsent": 0,
        "title": "api",
        "closed": False,
        **dict.fromkeys(["archived", "pinned", "asleep"], False),
        **dict.fromkeys(["machine", "settled_at", "snoozed_until", "paused", "session", "check"]),
        "project": "api",
        "remark": "2 waiting",
    }
    assert steady(json.loads(cluster.ok("status", "--json"))) == steady(cluster.status())
    assert re.search(rf"A +api +working +2 +0 +{api.process.pid}", cluster.run("status").stdout)

    leader.kill()
    api.release()
    wait_for(lambda: len(api.started) == 3)
    assert cluster.status()["leader"] is None
    assert (api.status["state"], api.status["waiting"]) == ("offline", 0)
    assert steady(json.loads(cluster.ok("status", "--json"))) == steady(cluster.status())
