"""The budget with real processes: a queue stops at it, across restarts, until the user resumes."""

import json
import urllib.request

from tests.support.cluster import SCRIPTED, free_port, wait_for


def test_a_queue_stops_at_the_budget_and_goes_on_after_resume(cluster):
    cluster.configure(budget="$10", metrics_port=(port := free_port()))
    assert "No turn has ended" in cluster.ok("usage")
    leader = cluster.lead()
    api = cluster.follow("api", "--acp", SCRIPTED)
    assert api.ask("spend 4").text.startswith("echo: spend 4")
    api.process.kill()
    api.start().hold()
    api.queue("spend 4.5", "spend 3", "spend 1")
    api.release()

    wait_for(lambda: cluster.outside_topics() and "used up" in cluster.outside_topics()[-1].text)
    wait_for(cluster.has_sent_all)  # Or the next leader would rightly send that notice again.
    leader.kill()
    cluster.lead()
    api.has_status(online=True)
    cluster.ok("schedule", "add", "api", "spend 2", "--at", "1s")
    assert "by the budget" in api.hears("It waits: this workspace is paused").text
    assert api.status["paused"]["reason"] == "budget" and api.started[-1] == "spend 3"
    report = json.loads(cluster.ok("usage", "--json"))
    assert (report["budget"]["spent"], report["today"]["tokens"]) == (11.5, 3000)

    [warning, notice] = [each for each in cluster.outside_topics() if "today's budget" in each.text.lower()]
    assert "85%" in warning.text
    cluster.user.tap(notice, "Resume all for today")
    api.hears("echo: spend 2")
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as reply:
        metrics = reply.read().decode()
    assert 'topicbus_cost_today{currency="USD"} 14.5' in metrics
    assert 'topicbus_budget{currency="USD"} 10.0' in metrics
    assert 'currency="USD",workspace="api"} 3.0' in metrics
