"""Choosing the agent's model, mode and session from the chat."""

import json


def test_model_and_mode_come_from_the_agent_and_are_kept_across_restarts(cluster, agent):
    agent.say("/model")
    offer = agent.hears("Which model")
    assert offer.buttons == ["✓ Small", "Large", "Cancel"]
    cluster.user.tap(offer, "Large")
    agent.hears("model is now Large")
    agent.say("/effort high"), agent.hears("effort is now High")
    agent.say("/mode nonsense"), agent.say("/mode read-only")
    agent.hears("offers no mode nonsense"), agent.hears("mode is now read-only")

    agent.process.stop()
    assert "offline" in agent.ask("/model").text
    assert (
        json.loads(agent.start().ask("about").text).items()
        >= {"model": "large", "effort": "high", "mode": "read-only"}.items()
    )


def test_a_list_of_modes_does_not_wait_behind_the_turn_and_other_runners_say_that_they_have_none(
    cluster, agent
):
    agent.hold()
    agent.say("/mode")
    assert "✓ auto" in agent.hears("Which mode").buttons

    web = cluster.follow("web")
    web.say("/sessions")
    web.hears("Only an ACP agent")


def test_an_earlier_session_can_be_resumed(cluster, agent):
    agent.ask("first")
    agent.say("/new"), agent.ask("second"), agent.say("/sessions")
    offer = agent.hears("Resume which")
    cluster.user.tap(offer, next(label for label in offer.buttons if label.endswith(" · first;")))

    agent.hears("last exchange")
    assert agent.ask("remember").text == "earlier: first;"


def test_help_lists_the_agent_s_commands_and_an_image_precedes_its_answer(cluster, agent):
    commands = [{"name": "review", "description": "Review it"}, {"name": "new", "description": "Its own"}]
    (agent.path / "commands.json").write_text(json.dumps(commands))
    assert agent.ask("//new").text == "echo: /new"
    assert agent.ask("/help").text.endswith("own commands:\n/review · Review it\n//new · Its own")

    image = {"type": "image", "data": "YQ==", "mimeType": "image/png"}
    steps = [["say", "Drawn."], ["update", "agent_message_chunk", {"content": image}]]
    (agent.path / "next-turn.json").write_text(json.dumps(steps))
    agent.say("draw")
    agent.hears("📎")
    assert [message.text for message in agent.messages[-2:]] == ["image-1.png", "Drawn.\n\n📎 image-1.png"]
