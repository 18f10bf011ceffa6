"""No message or toast shows what is meant for a terminal: backticks, or the name of a rule."""

import ast
from pathlib import Path

import pytest

from topicbus_leader.model.commands import Refusal, Rule
from topicbus_leader.render.notice import plain_notice
from topicbus_protocol.items import TurnOutcome

ROOT = Path(__file__).parents[2]
# Their sentences are shown in a chat, or may be.
SOURCES = [
    *(
        file
        for layer in ("chat", "telegram", "workspaces", "topics", "turns", "store", "model")
        for file in (ROOT / "leader/topicbus_leader" / layer).glob("*.py")
    ),
    ROOT / "follower/topicbus_follower/attachments.py",
    ROOT / "follower/topicbus_follower/git_actions.py",
    ROOT / "follower/topicbus_follower/worktree_followers.py",
    ROOT / "follower/topicbus_follower/runners/presets.py",
]
# These build an agent's Markdown, or answer a command that only a terminal has.
NOT_FOR_A_CHAT = ("```", "`machine gone`")


def sentences(node):
    """The string literals with a backtick. Each hole in an f-string stands for a command."""
    match node:
        case ast.Expr(ast.Constant()) | ast.Call(ast.Attribute(ast.Name("log"))):
            pass  # A docstring or a log line.
        case ast.Constant(str(text)) if text.count("`") > 1:
            yield text
        case ast.JoinedStr(parts):
            text = "".join(part.value if isinstance(part, ast.Constant) else "topicbus" for part in parts)
            yield from sentences(ast.Constant(text))
        case _:
            for child in ast.iter_child_nodes(node):
                yield from sentences(child)


def test_every_command_and_setting_that_a_sentence_names_is_recognised():
    found = [text for file in SOURCES for text in sentences(ast.parse(file.read_text()))]
    for_a_chat = [text for text in found if not any(words in text for words in NOT_FOR_A_CHAT)]

    assert "Sign in with `opencode auth login`." in for_a_chat
    assert [text for text in for_a_chat if "`" in plain_notice(text)] == []


def test_no_sentence_with_backticks_is_made_verbatim_text():
    calls = [
        node
        for file in SOURCES
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("Text", "styled", "unlinked")
    ]

    assert calls and [text for call in calls for text in sentences(call)] == []


@pytest.mark.parametrize("rule", Rule)
def test_no_rule_is_named(rule):
    assert plain_notice(str(Refusal(rule, "No."))) == "No."


def test_replies_toasts_and_failures_are_fitted(rig, chat):
    assert chat.say("/status")[0].marked("code") == ["topicbus follow"]
    [created] = chat.say("/workspace create / name=web")[-1:]
    [command] = created.marked("code")
    assert command.endswith("topicbus follow / --name web") and "`" not in created.text

    api = rig.workspace("api").connect()
    assert chat.say("/unarchive", api.thread_id)[0].text == "api is not archived."
    assert rig.tap(f"order:unarchive:{api.id}") == "api is not archived."

    api.say("work")
    api.sync()
    api.start_turn()
    api.end_turn(TurnOutcome.FAILED, text="", detail="Bad `a*b`. Sign in with `codex login`.")
    api.report()
    failure = chat.send_all()[-1]
    assert failure.text.endswith("Bad `a*b`. Sign in with codex login.")
    assert failure.marked("code") == ["codex login"]


def test_what_a_user_or_an_agent_wrote_keeps_its_backticks(rig, chat):
    api = rig.workspace("api").connect()
    api.say("run `topicbus status`")
    api.sync()
    api.start_turn()
    api.ask_approval("r", detail="echo `topicbus status` (rule: archived)")
    api.report()

    assert chat.send_all()[-1].marked("pre") == ["echo `topicbus status` (rule: archived)"]
    assert chat.say("/queue", api.thread_id)[0].text == "▶️ run `topicbus status`"
