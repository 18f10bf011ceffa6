"""JSON logs and Prometheus metrics."""

import json
import urllib.request

import pytest

from tests.support.cluster import free_port, wait_for


def test_json_logs_carry_the_workspace_and_the_prompt(cluster):
    cluster.configure(log_format="json")
    leader, api = cluster.lead(), cluster.follow("api")
    api.ask("raise no\x1b[2J")
    [turn] = json.loads(cluster.ok("history", "api", "--json"))["turns"]

    for process, message in ((leader, "Recorded the turn as failed"), (api.process, "The handler failed")):
        [line] = [each for each in map(json.loads, process.log.splitlines()) if each["message"] == message]
        assert (line["workspace"], line["prompt_id"]) == ("api", turn["id"]) and "\x1b" not in process.log


def test_metrics_are_served_on_loopback_by_each_leader(cluster):
    cluster.configure(metrics_port=(port := free_port()))
    cluster.lead().kill()
    cluster.lead()
    api = cluster.follow("api")
    api.ask("one")
    api.hold()
    api.queue("two")

    def scrape(**headers):
        with urllib.request.urlopen(
            urllib.request.Request(f"http://127.0.0.1:{port}/metrics", headers=headers)
        ) as reply:
            return reply.read().decode().splitlines()

    wanted = {"topicbus_epoch 2.0", 'topicbus_turns_total{state="answered"} 1.0'}
    wanted |= {
        'topicbus_waiting_prompts{slot="A",workspace="api"} 1.0',
        'topicbus_workspaces{state="working"} 1.0',
    }
    wait_for(lambda: wanted <= set(scrape()))
    with pytest.raises(OSError, match="404"):
        scrape(Host="rebound.example")
