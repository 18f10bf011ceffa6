"""The real agents keep the right conversation, show where a picked one ended, and list their commands."""

import re
import threading

import pytest

from tests.external.stub_model import Call, Say, Write
from tests.external.test_agent_settings import in_force, offer
from tests.support.cluster import query, wait_for

pytestmark = [pytest.mark.external, pytest.mark.timeout(240)]


def recite(request):
    return Say(f"I recall: {[word for word in ('pineapple', 'mango') if word in str(request.prompts)]}")


def test_claude_s_cleared_context_and_its_settings_survive_a_kill_in_that_turn(
    cluster, model, claude, leader
):
    def write_plan(request):
        return Write(re.search(r"/[\w./-]+/plans/[\w-]+\.md", str(request.body))[0], "Buy a mango.")

    implementing, killed = threading.Event(), threading.Event()

    def hang(request):
        implementing.set()
        killed.wait(120)

    # A function does not count as a tool call, so a step must follow for the first result to use up.
    model.on("pineapple", write_plan, Write("", ""), Call("ExitPlanMode", {}))
    model.on("Implement the following plan", hang)
    model.on("and now?", recite)
    api = cluster.follow("api", "--agent", claude)
    api.say_and_hear("/model default", "model is now")
    api.say_and_hear("/effort low", "effort is now")
    api.say_and_hear("/mode plan", "mode is now")
    api.say("pineapple")
    approval = wait_for(
        lambda: [message for message in api.messages if "clear context" in str(message.buttons)]
    )[0]
    cluster.user.tap(approval, next(label for label in approval.buttons if "clear context" in label))
    wait_for(implementing.is_set)
    mode = in_force(api, "mode")
    wait_for(
        lambda: any(
            "following plan" in log.read_text() for log in cluster.root.glob(".claude/projects/*/*.jsonl")
        )
    )

    api.process.kill(), killed.set()
    # Claude also warns of its auto mode here, which must stay out of the answer.
    assert api.start().say_and_hear("and now?", "I recall").text == "I recall: ['mango']"
    assert in_force(api, "mode") == mode and len(mode) == 1 and "Plan" not in mode[0]
    assert in_force(api, "effort") == ["Low"]
    assert "Traceback" not in api.process.log


def test_codex_s_plan_toggle_survives_restarts(cluster, model, codex, leader):
    def name_mode(request):
        modes = re.findall(r"<collaboration_mode>(.{40})", str(request.body["input"]))
        return Say(f"Planning: {bool(modes) and 'Plan Mode' in modes[-1]}")

    model.on("which?", name_mode)
    api = cluster.follow("api", "--agent", codex)
    for expected in ("Planning: True", "Planning: False"):
        api.say_and_hear("/plan", "/plan is done")
        api.process.kill()
        assert api.start().say_and_hear("which?", "Planning").text == expected


@pytest.mark.parametrize("real_agent", ["claude", "codex", "opencode", "pi"], indirect=True)
def test_a_picked_session_shows_its_last_exchange_and_help_lists_commands(cluster, model, real_agent, leader):
    model.on("pineapple", Say("Noted."))
    model.on("mango", Say("Also noted."))
    model.on("and now?", recite)
    api = cluster.follow("api", "--agent", real_agent)
    api.ask("pineapple"), api.ask("mango")
    assert re.search(r"The agent's own commands:\n/+\S+ · \w", "".join(help_pages(api)))
    api.say_and_hear("/new", "New session")

    choices = offer(api, "/sessions")  # An agent may retitle a session at any time, so no title is matched.
    cluster.user.tap(choices, next(each for each in choices.buttons if not each.startswith("✓")))
    assert api.hears("last exchange").text.endswith("\n\nYou: mango\n\nAgent: Also noted.")
    assert api.ask("and now?").text == "I recall: ['pineapple', 'mango']"


def help_pages(api):
    first = api.say_and_hear("/help", "The agent's own commands")
    return [message.text for message in api.messages if message.message_id >= first.message_id]


def test_a_prompt_waits_while_another_codex_has_its_session(cluster, model, codex, leader):
    model.on("and now?", recite)
    api, desk = (cluster.follow(name, "--agent", codex, directory="api") for name in ("api", "desk"))
    api.ask("pineapple")
    api.process.stop()
    choices = offer(desk, "/sessions")
    cluster.user.tap(choices, next(label for label in choices.buttons if not label.startswith("✓")))
    desk.hears("last exchange")

    assert "another Codex client" in api.start().say_and_hear("/model", "The session is kept").text
    question = api.say_and_hear("and now?", "Your prompt waits")
    assert "another Codex client" in question.text
    desk.process.stop()
    cluster.user.tap(question, "Try again")
    assert api.hears("I recall").text == "I recall: ['pineapple']"


@pytest.mark.parametrize("real_agent", ["gemini", "opencode", "pi"], indirect=True)
def test_a_session_that_is_gone_is_replaced_without_a_question(cluster, model, real_agent, leader):
    model.on("and now?", recite)
    api = cluster.follow("api", "--agent", real_agent)
    api.ask("pineapple")
    api.process.stop()
    query(
        api.journal,
        "UPDATE memory SET value = substr(value, 1, length(value) - 6) || '000000' WHERE key = 'session'",
    )

    assert api.start().say_and_hear("and now?", "I recall").text == "I recall: []"
    assert api.saying("it has no record of one")
