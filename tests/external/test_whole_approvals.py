"""What real agents ask for can be read whole, and once, before the buttons."""

import json
import re
import sys

import pytest

from tests.external.stub_model import Call, Run, Say, Write
from tests.support.cluster import wait_for

pytestmark = [pytest.mark.external, pytest.mark.timeout(240)]

PLAN = "# Plan\n\n" + "- Check one more thing\n" * 190 + "\nThen **drop** the table."
MCP_SERVER = """
import json, sys
for request in map(json.loads, sys.stdin):
    if "id" in request:
        about = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "t", "version": "1"}}
        tools = {"tools": [{"name": "run", "inputSchema": {"type": "object"}}]}
        result = about | {"capabilities": {"tools": {}}} if request["method"] == "initialize" else tools
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def approval_for(workspace, text):
    """Sends a prompt. Returns the text of the approval that follows, over all of its messages."""
    prompt = workspace.say(text)

    def later():
        return [message for message in workspace.messages if message.message_id > prompt.message_id]

    last = wait_for(lambda: [m for m in later() if "choose:" in str(m.keyboard)])[0]
    shown = "\n".join(message.text for message in later() if message.message_id <= last.message_id)
    return shown[shown.index("🔐") :]


@pytest.mark.parametrize("real_agent", ["claude", "codex", "gemini", "opencode"], indirect=True)
def test_a_long_command_is_whole_and_follows_what_the_agent_said(cluster, model, real_agent, leader):
    names = [f"file-{number}.txt" for number in range(400)]
    model.on("make them", Say("These are **missing**."), Run(f"touch {' '.join(names)}"))
    shown = approval_for(cluster.follow("api", "--agent", real_agent), "make them")

    request = shown.partition("Long options")[0]  # An option may quote the command.
    assert re.findall(r"file-\d+\.txt", request) == names
    assert "These are missing." in request


def test_claude_s_plan_is_formatted_and_whole(cluster, model, claude, leader):
    def write_plan(request):
        return Write(re.search(r"/[\w./-]+/plans/[\w-]+\.md", str(request.body))[0], PLAN)

    # A function does not count as a tool call, so a step must follow for the first result to use up.
    model.on("plan it", write_plan, Write("", ""), Call("ExitPlanMode", {}))
    api = cluster.follow("api", "--agent", claude)
    api.say("/mode plan")
    api.hears("mode is now")

    assert_is_the_plan(approval_for(api, "plan it"))


def test_codex_s_plan_is_formatted_and_whole(cluster, model, codex, leader):
    model.on("plan it", Say(f"<proposed_plan>\n{PLAN}\n</proposed_plan>"))
    api = cluster.follow("api", "--agent", codex)
    api.ask("/plan")

    assert_is_the_plan(approval_for(api, "plan it"))


def test_codex_asks_for_our_tools_in_words_and_not_for_the_read_only_one(cluster, model, codex, leader):
    ours = {"namespace": "mcp__topicbus"}
    model.on("tell me", Call("list_workspaces", {}, ours), Call("notify", {"text": "Half way"}, ours))

    assert (
        approval_for(cluster.follow("api", "--agent", codex), "tell me") == "🔐 Post a notice here\nHalf way"
    )


def assert_is_the_plan(shown):
    assert shown.count("• Check one more thing") == 190
    assert "Then drop the table." in shown


def test_codex_s_edit_is_refused_if_it_leaves_out_a_diff_and_a_move_names_both_paths(
    cluster, model, codex, leader
):
    large = f"+{'x' * 999}\n" * 1100
    patch = f"*** Begin Patch\n*** Add File: small\n+a\n*** Add File: large\n{large}*** End Patch\n"
    model.on("add them", Call("apply_patch", patch))
    move = "*** Begin Patch\n*** Update File: old\n*** Move to: new\n@@\n-a\n+b\n*** End Patch\n"
    model.on("move it", Call("apply_patch", move))
    api = cluster.follow("api", "--agent", codex)
    (api.path / "old").write_text("a\n")

    assert "left the changes to a file out" in api.say_and_hear("add them", "Refused without asking").text
    shown = approval_for(api, "move it")
    assert f"{api.path}/new\n" in shown and f"Moved from {api.path}/old" in shown
    assert len(api.saying("🔐")) == 1 and not (api.path / "small").exists()


def test_gemini_s_tool_call_is_refused_only_if_it_shortens_the_arguments(cluster, model, gemini, leader):
    (server := cluster.root / "server.py").write_text(MCP_SERVER)
    settings = cluster.root / ".gemini/settings.json"
    servers = {"mcpServers": {"t": {"command": sys.executable, "args": [str(server)]}}}
    settings.write_text(json.dumps(json.loads(settings.read_text()) | servers))
    long = "word " * 200 + "end"
    model.on(
        "call it",
        Call("mcp_t_run", {"command": "deploy", "text": long}),
        Call("mcp_t_run", {"description": long}),
        Call("mcp_t_run", {"text": long}),
    )
    api = cluster.follow("api", "--agent", gemini)

    assert long in approval_for(api, "call it")
    assert len(api.saying("left part of the tool's arguments out")) == 2
