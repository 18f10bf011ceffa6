"""The three runners, and how each kind of failure shows in the topic."""

import json
import os
import shlex
import signal
import sys

import pytest

from tests.support.cluster import SCRIPTED, is_running, wait_for


def install(cluster, program, script):
    """Puts a program on the cluster's PATH."""
    path = cluster.root / "bin" / program
    path.parent.mkdir(exist_ok=True)
    path.with_suffix(".new").write_text(f"#!/bin/sh\n{script}\n")
    path.with_suffix(".new").chmod(0o755)
    path.with_suffix(".new").rename(path)


@pytest.fixture
def bare_path(cluster):
    """So that no agent that happens to be on this machine can be found."""
    cluster.env["PATH"] = str(cluster.root / "bin")


def failure(workspace, prompt):
    sent = workspace.say(prompt)
    return wait_for(lambda: [m for m in workspace.saying("turn failed") if m.reply_to == sent.message_id])[
        0
    ].text


def test_a_handler_that_returns_none_sends_nothing(api):
    api.say("value null")
    api.ask("next")
    assert [message.text for message in api.messages[1:]] == ["echo: next"]


def test_a_handler_s_mistakes_are_failures_and_the_queue_goes_on(api):
    assert "ValueError: boom" in failure(api, "raise boom")
    assert "SystemExit" in failure(api, "raise exit")
    assert "CancelledError" in failure(api, "raise cancel")
    assert "returned int" in failure(api, "value 7")
    assert "no text" in failure(api, 'value " "')
    assert api.ask('value "half \\ud83d a pair"').text == "half ? a pair"


def test_a_stalled_follower_repeats_nothing_and_delays_nobody(cluster, api):
    web = cluster.follow("web")
    stalled = api.say("stall 2")
    wait_for(lambda: api.started)

    assert web.ask("hi").text == "echo: hi" and api.answers == []
    api.release()
    api.reply_to(stalled)
    assert (api.started, api.status["generation"]) == (["stall 2"], 1)


def test_exec_passes_the_prompt_on_stdin_and_never_to_a_shell(cluster, leader):
    code = "import os, sys; print(os.path.basename(os.getcwd()), sys.argv[1], sys.stdin.read())"
    api = cluster.follow("api", "--exec", shlex.join([sys.executable, "-c", code]) + " $HOME")

    assert api.ask("; touch hacked $(id) é").text == "api $HOME ; touch hacked $(id) é"
    assert os.listdir(api.path) == []


def test_exec_failures_name_their_cause(cluster, leader):
    api = cluster.follow("api", "--exec", "sh")

    assert "exited with status 4.\n\nIts last words on stderr:\noh no" in failure(
        api, "echo oh no >&2; exit 4"
    )
    assert "printed nothing" in failure(api, "true")
    assert "signal 9" in failure(api, "kill -9 $$")
    assert "16 MiB of output" in failure(api, "yes")
    assert api.ask("sleep 600 & echo not held up").text == "not held up"


def test_no_agent_is_given_the_token(cluster, leader):
    cluster.env["DISGUISED"] = f"https://example.com/bot{cluster.sim.token}/"
    for workspace, prompt in (
        (cluster.follow("handler"), "env"),
        (cluster.follow("exec", "--exec", "env"), "go"),
        (cluster.follow("acp", "--acp", SCRIPTED), "about"),
    ):
        environment = workspace.ask(prompt).text
        assert "LANG" in environment and cluster.sim.token.partition(":")[2] not in environment


def test_an_agent_s_chunks_arrive_in_order_however_much_it_logs(agent):
    assert agent.ask("chatter").text == " ".join(map(str, range(500)))
    assert agent.ask("remember").text == "earlier: chatter;"


@pytest.mark.parametrize("prompt", ["exit", "exit leaving a tool"])
def test_an_agent_that_exits_fails_its_turn_and_is_replaced(agent, prompt):
    cause = failure(agent, prompt)

    assert "exited with status 3" in cause and cause.endswith("\nout of memory")
    assert agent.saying("half an answer")
    assert agent.ask("remember").text == f"earlier: {prompt};"


def test_an_agent_that_died_between_turns_costs_no_prompt(agent):
    pid = json.loads(agent.ask("about").text)["pid"]
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not is_running(pid) and agent.status["state"] == "idle")

    assert agent.ask("remember").text == "earlier: about;"


def test_a_turn_needs_text_or_a_tool_call(agent):
    assert "no text and no tool call" in failure(agent, "silent")
    assert "not valid ACP" in failure(agent, "odd stop")
    assert "after 1 tool call" in agent.ask("tool only").text


def test_missing_credentials_are_named_and_signing_in_is_enough(agent):
    (agent.path / "logged-out").touch()
    assert "no working credentials: Authentication required" in failure(agent, "one")

    (agent.path / "logged-out").unlink()
    assert agent.ask("two").text == "echo: two"


def test_a_session_that_cannot_be_loaded_is_replaced_openly(agent):
    failure(agent, "exit")
    next(agent.path.glob("*.session")).unlink()
    assert agent.ask("remember").text == "earlier:"
    assert "Resource not found" in agent.hears("new session").text

    failure(agent, "exit")
    (agent.path / "die-on-load").touch()
    assert "status 1" in failure(agent, "fatal")
    agent.cluster.user.tap(agent.ask("fine"), "Start a new session")
    agent.hears("echo: fine")


def test_a_missing_binary_is_named_and_installing_it_is_enough(cluster, leader, bare_path):
    api, tool = cluster.follow("api", "--agent", "claude"), cluster.follow("tool", "--exec", "nowhere --flag")
    assert "nowhere was not found" in failure(tool, "one")
    cause = failure(api, "one")
    assert "claude-agent-acp was not found" in cause and "npm install" in cause

    install(cluster, "claude-agent-acp", f"exec {SCRIPTED}")
    assert api.ask("two").text == "echo: two"


@pytest.mark.parametrize(
    ("preset", "program", "argv", "mode", "variable"),
    [
        ("claude", "claude-agent-acp", [], "default", "PATH"),
        ("codex", "codex-acp", [], "read-only", "INITIAL_AGENT_MODE"),
        ("gemini", "gemini", ["--acp"], "default", "GEMINI_CLI_NO_RELAUNCH"),
        ("opencode", "opencode", ["acp"], "auto", "OPENCODE_PERMISSION"),
        ("pi", "pi-acp", [], "auto", "PATH"),
    ],
)
def test_presets_ask_first_or_say_that_they_cannot(
    cluster, leader, bare_path, preset, program, argv, mode, variable
):
    install(cluster, program, f'exec {SCRIPTED} "$@"')
    api = cluster.follow("api", "--agent", preset)

    about = json.loads(api.ask("about").text)
    assert (about["argv"], about["mode"]) == (argv, mode) and variable in about["env"]
    assert bool(api.saying("no ask-first mode")) == (preset == "pi")
    failure(api, "exit")
    assert json.loads(api.ask("about").text)["mode"] == mode, "also once the session is loaded again"


def test_an_agent_that_lacks_its_preset_s_mode_is_pointed_out(cluster, leader, bare_path):
    install(cluster, "codex-acp", f"exec {SCRIPTED}")
    api = cluster.follow("api", "--agent", "codex")
    (api.path / "no-modes").touch()

    api.ask("hi")
    assert api.saying("offers no ask-first mode")


def test_an_emoji_that_is_cut_between_chunks_arrives_whole(agent):
    assert agent.ask("halves").text == "😀"


def test_an_agent_s_command_may_answer_with_no_text_but_a_prompt_may_not(agent):
    assert agent.ask("/compact").text.startswith("/compact is done.")
    assert "no text and no tool call" in failure(agent, "/etc/hosts is silent")
