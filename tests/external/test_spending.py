"""Each turn of a real agent is charged what it used, also after its process was stopped or killed."""

import json

import pytest

from tests.external.stub_model import Say
from tests.external.test_sleep import engines
from tests.support.cluster import query

pytestmark = [pytest.mark.external, pytest.mark.timeout(240)]

CALL_TOKENS = 12  # Of each reply of the scripted model.
MAX_CALL_MICROS = 96  # At the price of Claude's default model.


@pytest.mark.parametrize("real_agent", ["claude", "opencode"], indirect=True)
def test_a_cost_counts_once_across_a_stop_and_a_kill(cluster, leader, model, real_agent):
    if real_agent == "opencode":
        config = json.loads(cluster.env["OPENCODE_CONFIG_CONTENT"])
        config["provider"]["stub"]["models"]["m"]["cost"] = {"input": 8, "output": 8}
        cluster.env["OPENCODE_CONFIG_CONTENT"] = json.dumps(config)
    model.on("hello", Say("Hello."))
    api = cluster.follow("api", "--agent", real_agent)
    api.ask("hello")
    api.ask("hello")
    api.process.stop()
    api.start().ask("hello")
    api.ask("hello")
    for engine in engines(cluster):  # Claude then has no time to save its total.
        engine.kill()
    api.process.kill()
    api.start().ask("hello")

    [today] = json.loads(cluster.ok("usage", "--json"))["today"]["agents"]
    assert (today["agent"], today["turns"], today["tokens"]) == (real_agent, 5, 5 * CALL_TOKENS)
    costs = json.loads(query(cluster.home.store, "SELECT json_group_array(micros) FROM spending"))
    # Claude's turn may pay for a second call, which makes the session's title.
    most = MAX_CALL_MICROS * (2 if real_agent == "claude" else 1)
    assert all(0 < micros <= most for micros in costs), costs
    assert len(model.requests) == 5 and sum(costs) <= 4 * MAX_CALL_MICROS + most, costs


@pytest.mark.parametrize("real_agent", ["codex", "gemini", "pi"], indirect=True)
def test_an_agent_that_gives_no_cost_is_said_to(cluster, leader, model, real_agent):
    model.on("hello", Say("Hello."))
    api = cluster.follow("api", "--agent", real_agent)
    api.ask("hello")
    api.ask("hello")

    [today] = json.loads(cluster.ok("usage", "--json"))["today"]["agents"]
    assert (today["cost"], today["turns_without_cost"]) == (None, 2)
    assert today["tokens"] == (None if real_agent == "pi" else 2 * CALL_TOKENS)
    assert f"{real_agent}: no cost reported" in cluster.ok("usage")
