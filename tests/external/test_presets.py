"""Each preset with its real agent."""

import json

import pytest

from tests.external.stub_model import Run, Say, Write

# Each agent meets the installed command here, which imports the ACP SDK only when it needs it.
pytestmark = [pytest.mark.external, pytest.mark.installed, pytest.mark.timeout(240)]

ALLOW_ONCE = {"claude": "Yes", "codex": "Yes, proceed", "gemini": "Allow", "opencode": "Allow once"}


def test_from_prompt_through_approval_to_a_file_and_on_after_a_kill(cluster, model, real_agent, leader):
    steps = Write("hello.txt", "hello from the agent\n"), Run("cp hello.txt copy.txt")
    model.on("write hello", *steps, Say("I wrote **hello.txt**."))
    model.on("and now?", lambda request: Say(f"I remember: {'write hello' in str(request.prompts)}"))
    api = cluster.follow("api", "--agent", real_agent)

    api.say("write hello")
    if real_agent != "pi":  # It never asks.
        for words, file in (("+hello from the agent", "hello.txt"), ("cp hello.txt copy.txt", "copy.txt")):
            approval = api.hears(words)
            assert not (api.path / file).exists()
            cluster.user.tap(approval, ALLOW_ONCE[real_agent])
    answer = api.hears("I wrote")
    assert answer.text == "I wrote hello.txt."
    assert (api.path / "copy.txt").read_text() == "hello from the agent\n"

    api.process.kill()
    api.start().ask("and now?")
    # An agent may replay the history as it loads a session, and none of that may reach the chat.
    later = [message.text for message in api.messages if message.message_id > answer.message_id]
    assert later == ["I remember: True"]


@pytest.mark.parametrize("real_agent", ["gemini", "opencode"], indirect=True)
def test_the_demo_takes_a_real_agent(cluster, model, real_agent):
    model.on("pineapple", Say("pineapple"))
    (cluster.root / "shop").mkdir()
    done = cluster.run("demo", "--agent", real_agent, "shop", "--check")

    assert done.returncode == 0, done.stderr
    assert "ok  A shop: pineapple" in done.stdout


@pytest.mark.parametrize("real_agent", ["claude", "pi"], indirect=True)
def test_doctor_finds_the_pinned_versions_new_enough(cluster, real_agent, leader):
    assert "opens a session" in cluster.ok("doctor", "--agent", real_agent)


@pytest.mark.parametrize("is_trusted", [True, False])
def test_doctor_and_gemini_agree_on_trust(cluster, model, gemini, leader, is_trusted):
    del cluster.env["GEMINI_CLI_TRUST_WORKSPACE"]
    if is_trusted:
        (cluster.root / ".gemini/trustedFolders.json").write_text(
            json.dumps({str(cluster.root): "TRUST_FOLDER"})
        )
    cluster.follow("api", "--agent", gemini).ask("hello")

    assert ("mcp_topicbus_notify" in json.dumps(model.requests[-1].body["tools"])) == is_trusted
    assert ("does not trust" not in cluster.ok("doctor", "--agent", gemini)) == is_trusted
