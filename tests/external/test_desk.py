"""The real terminal programs see what the phone said, and the phone what was said in them."""

import contextlib
import json
import os
import re
import time

import psutil
import pytest

from tests.external.conftest import MODULES, put_on_path, write_in_home
from tests.external.stub_model import Say
from tests.support.cluster import is_running, wait_for
from tests.support.desk import DeskTerminal

pytestmark = [
    pytest.mark.external,
    pytest.mark.timeout(240),
    # All five would take minutes. To try the others: DESK_AGENTS="gemini opencode pi".
    pytest.mark.parametrize(
        "real_agent", os.environ.get("DESK_AGENTS", "claude codex").split(), indirect=True
    ),
]

FRUITS = ("pineapple", "mango", "quince")
READY = {
    "claude": "for agents",
    "codex": "GPT-5.5",
    "gemini": "Type your",
    "opencode": "Ask anything",
    "pi": "/128k",
}
ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
NEW_SESSION = {"claude": "/clear", "codex": "/new"}


@pytest.fixture
def api(cluster, model, real_agent, leader):
    """A workspace of a user who has been through the terminal program's first-run questions."""
    path = str(cluster.root / "api")
    settings = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": ["dummy"]},
        "projects": {path: {"hasTrustDialogAccepted": True}},
    }
    write_in_home(cluster, ".claude.json", json.dumps(settings))
    if real_agent == "codex":
        put_on_path(cluster, MODULES / ".bin/codex")
        with (cluster.root / ".codex/config.toml").open("a") as config:
            config.write(f'[projects."{path}"]\ntrust_level = "trusted"\n')
            config.write('[notice.model_migrations]\n"gpt-5.5" = "gpt-6-sol"\n')
    if real_agent == "gemini":
        file = cluster.root / ".gemini/settings.json"
        signed_in = {"security": {"auth": {"selectedType": "gemini-api-key"}}}
        file.write_text(json.dumps(json.loads(file.read_text()) | signed_in))

    def recite(request):
        return Say(f"Recalled {'+'.join(word for word in FRUITS if word in str(request.prompts))}.")

    model.on("", recite)
    return cluster.follow("api", "--agent", real_agent)


def say(desk, text, then):
    desk.press(text)
    desk.shows(text)
    press_enter_until(desk, lambda: "".join(then.split()) in desk.text)


def press_enter_until(desk, condition):
    """Codex and Gemini take an Enter that comes too soon after other keys for part of a paste."""
    pressed_at = time.monotonic()

    def is_done():
        nonlocal pressed_at
        if time.monotonic() - pressed_at > 0.5:
            desk.press("\r")
            pressed_at = time.monotonic()
        return condition()

    wait_for(is_done, found=lambda: f"The screen ends with {desk.text[-2000:]!r}.")


def test_both_directions(cluster, api):
    api.say_and_hear("pineapple", "Recalled pineapple.")
    with DeskTerminal(cluster, "api") as desk:
        desk.shows("Recalled pineapple.")
        say(desk, "mango", then="Recalled pineapple+mango.")
        started = desk.processes
        api.say("quince")
        cluster.tap(api.hears("🖥"), "Take back")
        assert desk.status() == 0 and desk.is_as_it_was
    api.hears("Recalled pineapple+mango+quince.")
    assert not [process for process in started if is_running(process.pid)]


def test_a_session_that_began_at_the_desk_survives_a_kill_of_everything_there(cluster, api, real_agent):
    notes = api.journal.with_name("desk.notes")
    with DeskTerminal(cluster, "api") as desk:
        desk.shows(READY[real_agent])
        if command := NEW_SESSION.get(real_agent):
            say(desk, "pineapple", then="Recalled pineapple.")
            first = set(ID.findall(wait_for(lambda: notes.exists() and notes.read_text())))
            desk.press(command)
            press_enter_until(desk, lambda: set(ID.findall(notes.read_text())) - first)
        say(desk, "mango", then="Recalled mango.")
        if command:  # These two write their record a moment after they show the answer.
            records = ".claude/projects/*/*.jsonl" if real_agent == "claude" else ".codex/sessions/**/*.jsonl"
            wait_for(lambda: any("Recalled mango" in file.read_text() for file in cluster.root.glob(records)))
        for process in desk.processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
    api.say_and_hear("quince", "Recalled mango+quince.")
