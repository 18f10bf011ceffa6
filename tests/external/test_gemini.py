"""Gemini CLI, from the pinned install that `make test-external` makes, against a scripted model."""

import json
import shutil
from pathlib import Path

import pytest

from tests.external import stub_gemini
from tests.support.cluster import need_no_network

pytestmark = [pytest.mark.external, pytest.mark.timeout(240)]

PINNED = Path(__file__).parents[2] / ".agents" / "node_modules" / ".bin" / "gemini"
SETTINGS = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "model": {"name": stub_gemini.MODEL},
}


@pytest.fixture
def gemini(cluster):
    need_no_network()
    # Links, because Node's own directory may hold agents that were installed globally.
    programs = cluster.root / "bin"
    programs.mkdir()
    (programs / "gemini").symlink_to(PINNED.resolve(strict=True))
    (programs / "node").symlink_to(shutil.which("node"))
    (cluster.root / ".gemini").mkdir()
    (cluster.root / ".gemini" / "settings.json").write_text(json.dumps(SETTINGS))
    model = stub_gemini.serve()
    # No GEMINI_CLI_NO_RELAUNCH here: that must come from the preset.
    cluster.env |= {
        "PATH": f"{programs}:/usr/bin:/bin",
        "GEMINI_API_KEY": "dummy",
        "GOOGLE_GEMINI_BASE_URL": f"http://127.0.0.1:{model.server_port}",
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
    }
    yield
    model.shutdown()


def test_from_prompt_through_approval_to_a_file_and_on_after_a_kill(cluster, gemini, leader):
    api = cluster.follow("api", "--agent", "gemini")
    approval = api.ask("write hello")
    assert "+hello from the agent" in approval.text
    assert not (api.path / "hello.txt").exists()

    cluster.user.tap(approval, "Allow")
    answer = api.hears("I wrote")
    assert answer.text == "I wrote hello.txt."
    assert (api.path / "hello.txt").read_text() == "hello from the agent\n"

    api.process.kill()
    api.start().ask("and now?")
    # Gemini replays the history as it loads a session, and none of that may reach the chat.
    later = [message.text for message in api.messages if message.message_id > answer.message_id]
    assert later == ["I remember the file: True"]


def test_the_demo_takes_gemini(cluster, gemini):
    (cluster.root / "shop").mkdir()
    done = cluster.run("demo", "--agent", "gemini", "shop", "--check")

    assert done.returncode == 0, done.stderr
    assert "ok  A shop: pineapple" in done.stdout
