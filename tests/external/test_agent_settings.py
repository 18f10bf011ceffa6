"""The model, the effort, the mode and signing in with a key, with the real agents."""

import re

import pytest

from tests.external.stub_model import Say, Write
from tests.support.cluster import wait_for

pytestmark = [pytest.mark.external, pytest.mark.timeout(240)]


def offer(api, command):
    """Sends a command that lists choices, and waits for its buttons."""
    sent = api.say(command)
    return wait_for(
        lambda: [
            message for message in api.messages if message.message_id > sent.message_id and message.buttons
        ]
    )[0]


def in_force(api, kind):
    return [label.removeprefix("✓ ") for label in offer(api, f"/{kind}").buttons if label.startswith("✓")]


def allow_all_edits(cluster, model, api):
    model.on("first", Write("first.txt", "one\n"), Say("Wrote the first."))
    approval = api.ask("first")
    cluster.user.tap(approval, next(label for label in approval.buttons if "session" in label))
    api.hears("Wrote the first.")


def test_claude_asks_again_once_its_ask_first_mode_is_chosen_again(cluster, model, claude, leader):
    api = cluster.follow("api", "--agent", claude)
    allow_all_edits(cluster, model, api)
    assert in_force(api, "mode") == []

    api.say("/mode default"), api.hears("The mode is now")
    model.on("second", Write("second.txt", "two\n"), Say("Wrote the second."))
    api.say("second")
    assert api.hears("+two").buttons and not (api.path / "second.txt").exists()


def test_gemini_s_announced_mode_survives_a_restart(cluster, model, gemini, leader):
    api = cluster.follow("api", "--agent", gemini)
    allow_all_edits(cluster, model, api)
    assert in_force(api, "mode") == ["Auto Edit"]

    api.process.kill()
    model.on("second", Write("second.txt", "two\n"), Say("Wrote the second."))
    assert api.start().ask("second").text == "Wrote the second."


@pytest.mark.parametrize(
    ("real_agent", "kind"),
    [("gemini", "model"), ("claude", "effort"), ("codex", "effort")],
    indirect=["real_agent"],
)
def test_a_choice_survives_a_restart(cluster, model, real_agent, kind, leader):
    api = cluster.follow("api", "--agent", real_agent)
    api.ask("hello")
    if real_agent == "claude":  # Else it resumes with the model that the stub names, which has no efforts.
        api.say("/model default"), api.hears("The model is now")
    choices = offer(api, f"/{kind}")
    other = [label for label in choices.buttons[:-1] if not label.startswith("✓")][-1]
    cluster.user.tap(choices, other)
    api.hears(f"The {kind} is now {other}")

    api.process.kill()
    assert in_force(api.start(), kind) == [other]
    if real_agent != "gemini":  # It cannot list its sessions.
        assert re.match(r"✓ .*\d\d:\d\d · ", offer(api, "/sessions").buttons[0])


@pytest.mark.parametrize("real_agent", ["codex", "gemini"], indirect=True)
def test_a_key_alone_is_enough_also_after_a_restart(cluster, model, real_agent, leader):
    # The fixtures give the model's address in ways that also spare each agent its usual sign-in.
    if real_agent == "codex":
        config = cluster.root / ".codex/config.toml"
        config.write_text(
            config.read_text().replace('env_key = "OPENAI_API_KEY"', "requires_openai_auth = true")
        )
    else:
        (redirect := cluster.root / "redirect.cjs").write_text(
            "const fetch = globalThis.fetch;\n"
            "globalThis.fetch = (url, init) =>\n"
            f"  fetch('{model.url}' + new URL(url).pathname + '?alt=sse', init);\n"
        )
        del cluster.env["GOOGLE_GEMINI_BASE_URL"]
        cluster.env["NODE_OPTIONS"] = f"--require={redirect}"
    model.on("pineapple", Say("Noted."))
    model.on("and now?", lambda request: Say(f"I remember: {'pineapple' in str(request.prompts)}"))
    api = cluster.follow("api", "--agent", real_agent)
    assert api.ask("pineapple").text == "Noted."

    api.process.kill()
    assert api.start().ask("and now?").text == "I remember: True"
    recorded = {"codex": (".codex/auth.json", "dummy"), "gemini": (".gemini/settings.json", "gemini-api-key")}
    file, words = recorded[real_agent]
    assert words in (cluster.root / file).read_text()
