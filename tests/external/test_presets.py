"""Each preset with its real agent."""

import pytest

from tests.external.stub_model import Say, Write

pytestmark = [pytest.mark.external, pytest.mark.timeout(240)]

ALLOW_ONCE = {"claude": "Yes", "codex": "Yes, proceed", "gemini": "Allow", "opencode": "Allow once"}


def test_from_prompt_through_approval_to_a_file_and_on_after_a_kill(cluster, model, real_agent, leader):
    model.on("write hello", Write("hello.txt", "hello from the agent\n"), Say("I wrote **hello.txt**."))
    model.on("and now?", lambda request: Say(f"I remember: {'write hello' in str(request.prompts)}"))
    api = cluster.follow("api", "--agent", real_agent)

    approval = api.ask("write hello")
    if real_agent != "pi":  # It never asks.
        assert "+hello from the agent" in approval.text
        assert not (api.path / "hello.txt").exists()
        cluster.user.tap(approval, ALLOW_ONCE[real_agent])
    answer = api.hears("I wrote")
    assert answer.text == "I wrote hello.txt."
    assert (api.path / "hello.txt").read_text() == "hello from the agent\n"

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
