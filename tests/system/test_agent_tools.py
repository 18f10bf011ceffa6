"""What an agent can send, through the MCP server or `topicbus agent`: files, notices and messages."""

import json
import shlex
import subprocess

from tests.support.cluster import TOPICBUS, wait_for


def test_the_mcp_server_that_an_agent_is_offered_works_with_only_the_environment_it_is_given(cluster, agent):
    [server] = json.loads(agent.ask("about").text)["servers"]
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
    names = [tool["name"] for tool in tools["tools"]]
    assert names == ["send_file", "notify", "list_workspaces", "message", "propose_schedule"]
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
