"""Steering a scripted ACP agent from the chat, the terminal and the Python client."""

import asyncio
import json

import pytest

from tests.support.cluster import SCRIPTED, wait_for
from topicbus import Client, Rejected

STEERED = ["steering", "injected"]


def start_steerable(agent, *steps):
    (agent.path / "steerable").touch()
    (agent.path / "next-turn.json").write_text(json.dumps(steps))
    prompt = agent.say("work")
    wait_for(lambda: agent.started)
    return prompt


def test_every_way_to_steer_reaches_the_one_turn(cluster):
    cluster.configure(activity="quiet")
    cluster.lead()
    agent = cluster.follow("api", "--acp", SCRIPTED)
    prompt = start_steerable(agent, *[STEERED] * 6)
    client = Client(cluster.env["TOPICBUS_HOME"])

    def has_sent(count):
        wait_for(lambda: len(agent.saying("Sent to the running turn")) == count)

    agent.say("/steer one")
    has_sent(1)
    agent.say("two")
    cluster.tap(wait_for(lambda: [m for m in agent.messages if "Send now" in m.buttons])[0], "Send now")
    has_sent(2)
    asyncio.run(client.steer("api", "three"))
    turn_id = asyncio.run(client.send("api", "four"))
    asyncio.run(client.send_now(turn_id))
    has_sent(4)
    with pytest.raises(Rejected, match="already started"):
        asyncio.run(client.send_now(turn_id))
    waiting = cluster.spawn("send", "api", "five", "--steer", "--wait")
    has_sent(5)
    attached = cluster.ok("attach", "api", stdin="/steer six\n")

    whole = "".join(f"steered: {word}" for word in ("one", "two", "three", "four", "five", "six"))
    assert agent.hears(whole).reply_to == prompt.message_id
    assert "[sent to the running turn]" in attached and attached.count("[answered]") == 1
    wait_for(lambda: not waiting.running)
    assert waiting.popen.returncode == 0 and whole in waiting.log
    assert agent.started == ["work"]


def test_an_agent_that_cannot_be_steered_is_stopped_and_keeps_its_session(cluster, agent):
    agent.say("listen")
    wait_for((agent.path / "listening").exists)
    agent.queue("later")
    agent.say("/steer remember")

    agent.hears("echo: later")
    assert agent.saying("could not take your message") and agent.saying("earlier: listen;")
    assert agent.started == ["listen", "remember", "later"]
