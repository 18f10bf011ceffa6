"""Agents' questions, their models, modes and sessions, and what they can say back."""

import json
import shlex
import subprocess

import pytest

from tests.support.cluster import SCRIPTED, TOPICBUS, wait_for


@pytest.fixture
def agent(cluster, leader):
    return cluster.follow("api", "--acp", SCRIPTED)


def about(agent):
    return json.loads(agent.ask("about").text)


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


def test_model_and_mode_come_from_the_agent_and_are_kept_across_restarts(cluster, agent):
    agent.say("/model")
    offer = agent.hears("Which model")
    assert offer.buttons == ["✓ Small", "Large", "Cancel"]
    cluster.user.tap(offer, "Large")
    agent.hears("model is now Large")
    agent.say("/mode nonsense"), agent.say("/mode read-only")
    agent.hears("offers no mode nonsense"), agent.hears("mode is now read-only")

    agent.process.stop()
    assert "offline" in agent.ask("/model").text
    assert about(agent.start()).items() >= {"model": "large", "mode": "read-only"}.items()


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
    cluster.user.tap(agent.hears("Resume which"), "first;")

    assert agent.ask("remember").text == "earlier: first;"


def test_the_agent_s_own_commands_pass_through(cluster, agent):
    assert agent.ask(f"/compact@{cluster.sim.bot_username} now").text == "echo: /compact now"


def test_the_mcp_server_that_an_agent_is_offered_works_with_only_the_environment_it_is_given(cluster, agent):
    [server] = about(agent)["servers"]
    (agent.path / "plot.png").write_bytes(b"picture")
    (agent.path / "leak").symlink_to(cluster.home.bus_key)
    calls = [
        ("notify", {"text": "<b>half way</b>"}),
        ("send_file", {"path": "plot.png", "caption": "The plot"}),
        ("list_workspaces", {}),
        ("send_file", {"path": "leak"}),
        ("message", {"target": "api"}),
    ]
    requests = [
        {"method": "initialize", "params": {"protocolVersion": "2025-06-18"}},
        {"method": "tools/list"},
    ]
    requests += [
        {"method": "tools/call", "params": {"name": name, "arguments": given}} for name, given in calls
    ]
    lines = "".join(json.dumps({"jsonrpc": "2.0", "id": n, **each}) + "\n" for n, each in enumerate(requests))
    env = {each["name"]: each["value"] for each in server["env"]}
    output = subprocess.check_output([server["command"], *server["args"]], input=lines, env=env, text=True)

    _, tools, *results = [json.loads(line)["result"] for line in output.splitlines()]
    assert [tool["name"] for tool in tools["tools"]] == ["send_file", "notify", "list_workspaces", "message"]
    assert [result["isError"] for result in results] == [False, False, False, True, True]
    assert results[2]["content"][0]["text"].startswith("A api")
    assert agent.hears("half way").text == "📣 <b>half way</b>"
    assert cluster.sim.file_data(agent.hears("The plot")) == b"picture"


def test_a_script_sends_a_file_of_several_chunks_under_its_own_name(cluster, leader):
    api = cluster.follow("api", "--exec", "sh")
    data = bytes(range(256)) * 5000
    (api.path / "отчёт 1.bin").write_bytes(data)
    api.ask(f"{shlex.quote(TOPICBUS)} agent send-file 'отчёт 1.bin' Here")

    sent = api.hears("Here")
    assert cluster.sim.file_data(sent) == data and "отчёт 1.bin" in repr(sent.attachment)
    assert cluster.run("agent", "notify", "hi").returncode == 2


def test_the_config_is_never_sent_even_where_it_is_linked_from_the_workspace(cluster, api):
    (api.path / "mine.toml").write_text("# The token would be here.\n")
    cluster.home.config_file.symlink_to(api.path / "mine.toml")

    refusal = cluster.refused("agent", "send-file", str(api.path / "mine.toml"), "--workspace", "api")
    assert "Only the workspace's own files" in refusal


def test_agents_that_message_each_other_are_marked_as_such_and_cannot_loop(cluster, leader):
    def pass_to(other):
        script = f"cat >> heard; {shlex.quote(TOPICBUS)} agent message {other} ping 2>&1; true"
        return "--exec", shlex.join(["sh", "-c", script])

    api, web = cluster.follow("api", *pass_to("web")), cluster.follow("web", *pass_to("api"))
    api.say("go")

    api.hears("so it ends here"), wait_for(cluster.has_sent_all)
    assert (len(web.saying("From the agent of api")), len(api.saying("From the agent of web"))) == (2, 2)
    assert (
        web.path / "heard"
    ).read_text() == 2 * "[A message from the agent of the workspace api, not from the user.]\n> ping"
