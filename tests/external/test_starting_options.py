"""A starting model and mode, with real Claude and Codex."""

import pytest

from tests.external.stub_model import Say, Write
from tests.external.test_agent_settings import in_force, offer

pytestmark = [pytest.mark.external, pytest.mark.timeout(240)]


@pytest.mark.parametrize(
    ("real_agent", "free_mode", "ask_mode"),
    [("claude", "acceptedits", "default"), ("codex", "agent-full-access", "read-only")],
    indirect=["real_agent"],
)
def test_they_apply_until_the_user_chooses(cluster, model, real_agent, free_mode, ask_mode, leader):
    api = cluster.follow("api", "--agent", real_agent, "--model", "nonesuch", "--mode", "planning")
    model.on("first", Write("first.txt", "one\n"), Say("Wrote the first."))
    api.say("first")
    assert ask_mode in api.hears("does not offer the starting mode, planning").text
    api.hears("does not offer the starting model, nonesuch")
    assert api.hears("first.txt").buttons and not (api.path / "first.txt").exists()
    api.say_and_hear("/stop", "topped")
    other = [label for label in offer(api, "/model").buttons[:-1] if not label.startswith("✓")][-1]

    api.process.stop()
    api.arguments = ("--again", "--model=", "--mode", free_mode, "--no-promote")
    model.on("second", Write("second.txt", "two\n"), Say("Wrote the second."))
    assert api.start().ask("second").text == "Wrote the second." and (api.path / "second.txt").exists()
    api.say_and_hear(f"/mode {ask_mode}", "The mode is now")

    api.process.kill()
    model.on("third", Write("third.txt", "three\n"), Say("Wrote the third."))
    assert api.start().ask("third").buttons and not (api.path / "third.txt").exists()

    api.process.stop()
    api.arguments = ("--again", "--model", other.lower(), "--no-promote")
    assert in_force(api.start(), "model") == [other]
