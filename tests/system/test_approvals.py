"""An agent asks for permission or for an answer, and its turn waits for the user."""

import json

import pytest

from tests.support.cluster import SCRIPTED, wait_for


def test_an_approval_shows_the_agent_s_options_and_acts_at_once(cluster, agent):
    approval = agent.ask("ask")
    waiting = agent.say("behind it")
    assert approval.buttons == ["Allow once", "Always <allow>", "Reject"]
    assert "Delete the build" in approval.text and "rm -r build" in approval.text
    assert agent.status["state"] == "needs you"

    first, second = cluster.user.tap(approval, "Reject"), cluster.user.tap(approval, "Allow once")
    agent.reply_to(waiting)
    assert [m.text for m in agent.saying("chose")] == ["chose n"]
    assert agent.hears("🚫 Reject").buttons == []
    assert "Reject" in wait_for(lambda: first.answer)
    assert "Already answered" in wait_for(lambda: second.answer)


def test_a_stranger_s_tap_approves_nothing(cluster):
    cluster.use_group()
    cluster.lead()
    agent = cluster.follow("api", "--acp", SCRIPTED)
    approval = agent.ask("ask")

    tap = cluster.sim.add_user("Stranger").tap(approval, "Allow once")
    assert "Only allowed users" in wait_for(lambda: tap.answer)
    for data in ("", "choose:nothing:0", "choose:x:-1", "retry:nothing"):
        odd = cluster.user.tap_data(approval, data)
        assert "no longer" in wait_for(lambda odd=odd: odd.answer)
    cluster.user.tap(approval, "Reject")
    assert agent.hears("chose").text == "chose n"


@pytest.mark.sqlite
def test_an_open_approval_is_shown_again_to_a_leader_that_has_forgotten_it(cluster, leader, agent):
    agent.ask("ask")
    old = agent.topic
    leader.stop()
    cluster.home.store.unlink()
    cluster.lead()
    wait_for(lambda: agent.topic != old)

    cluster.user.tap(agent.hears("Delete the build"), "Allow once")
    assert agent.hears("chose").text == "chose y"


def test_a_form_is_answered_field_by_field_by_button_or_reply(cluster, agent):
    def question(words):
        return wait_for(lambda: [message for message in agent.saying(words) if message.buttons])[0]

    colour = agent.ask("form")
    assert colour.buttons == ["Red", "Blue", "Skip", "Don't answer"]
    cluster.user.say("teal", reply_to=colour)
    cluster.user.say("none", reply_to=question("How many?"))
    agent.hears("not a number")
    cluster.user.say("3", reply_to=question("How many?"))
    cluster.user.say("1, 3", reply_to=question("Extras"))
    content = {"colour_other": "teal", "count": 3, "extras": ["x", "z"]}
    assert json.loads(agent.hears("accept").text) == {"action": "accept", "content": content}

    cluster.user.tap(agent.ask("form"), "Blue")
    cluster.user.tap(question("How many?"), "Don't answer")
    agent.hears("decline")
    assert agent.started == ["form", "form"]


def test_a_reply_answers_a_question_that_the_leader_never_knew_had_arrived(cluster, api):
    cluster.sim.fail("lost_reply", "sendMessage", when=lambda params: "Which?" in params["text"])
    first_copy = api.ask("choose")
    cluster.user.say("teal", reply_to=first_copy)

    assert api.hears("chose").text == "chose teal" and api.started == ["choose"]


def test_an_approval_dies_with_its_agent(cluster, leader):
    agent = cluster.follow("api", "--acp", SCRIPTED)
    approval = agent.ask("ask")
    agent.process.kill()

    assert agent.hears("No longer needed").buttons == []
    tap = cluster.user.tap(approval, "Allow once")
    assert "No longer needed" in wait_for(lambda: tap.answer)


def test_a_long_command_is_whole_in_a_new_topic_and_in_attach(cluster, agent):
    command = "\n".join(f"echo line {number}" for number in range(3000))
    call = {"toolCallId": "t", "title": command, "rawInput": {"command": command}}
    steps = [["permission", call, [{"optionId": "y", "name": "Allow", "kind": "allow_once"}]]]
    (agent.path / "steps.json").write_text(json.dumps(steps))
    agent.say("play steps.json")
    agent.hears("Read it before you answer")
    old = agent.topic
    cluster.user.delete_topic(old)
    cluster.run("send", "api", "next")
    wait_for(lambda: agent.status["thread_id"] not in (None, old.thread_id))

    approval = agent.hears("Read it before you answer")
    [file] = [message for message in agent.messages if message.attachment]
    assert command in cluster.sim.file_data(file).decode() and file.message_id < approval.message_id
    assert cluster.run("attach", "api", stdin="1\n").stdout.count(command) == 1
    assert agent.hears("✅ Allow").buttons == []
    agent.hears("chose y")
