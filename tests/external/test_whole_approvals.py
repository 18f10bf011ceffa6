"""What real agents ask for can be read whole, and once, before the buttons."""

import re

import pytest

from tests.external.stub_model import Call, Run, Say, Write
from tests.support.cluster import wait_for

pytestmark = [pytest.mark.external, pytest.mark.timeout(240)]

PLAN = "# Plan\n\n" + "- Check one more thing\n" * 190 + "\nThen **drop** the table."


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
