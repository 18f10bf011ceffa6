"""/new replaces the agent's session."""

import json

from tests.support.cluster import SCRIPTED, is_running, wait_for


def test_new_replaces_the_session_in_the_same_topic_under_a_new_generation(cluster, leader):
    agent = cluster.follow("api", "--acp", SCRIPTED)
    agent.ask("one")
    before = agent.status
    assert "takes no text" in agent.ask("/new and do this").text
    agent.say("/new")

    assert agent.ask("remember").text == "earlier:"
    after = wait_for(lambda: (status := agent.status)["online"] and status)
    assert (after["slot"], after["thread_id"], after["generation"]) == ("A", before["thread_id"], 2)
    assert len(agent.saying("New session")) == 1 and len(list(agent.path.glob("*.session"))) == 2


def test_new_stops_the_running_turn_and_nothing_of_the_old_session_follows_its_notice(cluster, leader):
    agent = cluster.follow("api", "--acp", SCRIPTED)
    approval = agent.ask("ask")
    agent.say("remember"), agent.say("/new")
    notice = agent.hears("New session")
    cluster.user.tap(approval, "Allow once")
    agent.say("tools")
    wait_for((agent.path / "pids.json").exists)
    agent.say("/new")
    wait_for(lambda: len(agent.saying("New session")) == 2)

    assert not any(map(is_running, json.loads((agent.path / "pids.json").read_text())))
    assert "1 waiting prompt" in notice.text
    later = [
        message.text.split("\n")[0] for message in agent.messages if message.message_id > notice.message_id
    ]
    assert later[:2] == ["earlier:", "⏹ Stopped."] and len(later) == 3


def test_new_waits_for_an_offline_follower(cluster, leader):
    agent = cluster.follow("api", "--acp", SCRIPTED)
    agent.ask("one")
    agent.process.stop()
    agent.say("/new")
    assert "under way" in agent.ask("/new").text

    assert agent.start().ask("remember").text == "earlier:"
    assert len(agent.saying("New session")) == 1
