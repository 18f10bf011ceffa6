"""Real agents opened from the chat, with default settings."""

import contextlib

import psutil
import pytest

from tests.external.stub_model import Say
from tests.support.cluster import wait_for
from tests.support.machine import hears_outside, opened, set_up, start_up

pytestmark = [pytest.mark.external, pytest.mark.timeout(240)]


def test_it_comes_back_after_a_reboot_and_then_changes_its_agent(cluster, model, claude, codex):
    cluster.configure(send_rate="", activity="", dashboard="")
    set_up(cluster, "api", agents=())
    up = start_up(cluster, {})
    for prompt, answer in [
        ("the word is plum", "Noted it."),
        ("which word", "It was a fruit."),
        ("whose turn", "Me now."),
    ]:
        model.on(prompt, Say(answer))
    cluster.user.say("/open api")
    cluster.tap(hears_outside(cluster, "Which agent"), claude)
    api = opened(cluster, "api")
    api.say_and_hear("/mode acceptEdits", "The mode is now")
    api.say_and_hear("the word is plum", "Noted it.")
    wait_for(lambda: not api.status["waiting"] and api.status["state"] == "idle")
    session = api.status["session"]

    for process in cluster.descendants():
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    up.exit_status()
    start_up(cluster, {})

    api.say_and_hear("which word", "It was a fruit.")
    assert "the word is plum" in str(model.requests[-1]) and api.status["session"] == session
    modes = api.say_and_hear("/mode", "Which mode?").buttons
    assert [mode.lower() for mode in modes if mode.startswith("✓")] == ["✓ accept edits"]

    cluster.tap(api.say_and_hear("/workspace", "A · api"), "Agent…")
    cluster.tap(api.hears("should replace claude"), codex)
    api.hears("Agent: codex")
    api.say_and_hear("whose turn", "Me now.")
    assert "plum" not in str(model.requests[-1]) and cluster.topic_names() == ["api"]
