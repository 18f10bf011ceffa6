"""What today's follower can do and the release could not still reaches the user through a released leader."""

import json

from tests.support.cluster import SCRIPTED


def test_a_self_started_turn_s_long_approval_and_its_answer(cluster, commands):
    cluster.command = commands["released"]
    cluster.lead()
    cluster.command = commands["current"]
    api = cluster.follow("api", "--acp", SCRIPTED)
    call = {"toolCallId": "1", "title": "Lint", "rawInput": {"command": "lint " * 700 + "&& rm -r build"}}
    allow = {"optionId": "y", "name": "Allow", "kind": "allow_once"}
    steps = [["wait", "released"], ["permission", call, [allow]], ["say", " and linted"]]
    steps.append(["update", "tool_call_update", {"toolCallId": "1", "status": "completed"}])
    (api.path / "after-turn.json").write_text(json.dumps(steps))
    api.ask("start the job")
    (api.path / "released").touch()

    approval = api.hears("🔐")
    assert api.hears("&& rm -r build").message_id < approval.message_id
    cluster.tap(approval, "Allow")
    api.hears("chose y and linted")


def test_a_failure_that_would_pause_the_queue_holds_nothing_back(cluster, commands):
    cluster.command = commands["released"]
    cluster.lead()
    cluster.command = commands["current"]
    api = cluster.follow("api", "--acp", SCRIPTED)
    (api.path / "next-turn.json").write_text(json.dumps([["fail", {"code": -32000, "message": "Sign in"}]]))
    api.say("one")
    api.say("two")

    api.hears("echo: two")
    assert api.saying("Sign in")
