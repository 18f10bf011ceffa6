"""A real agent, from the pinned install that `make test-external` makes, against a scripted model."""

import json
from pathlib import Path

import pytest

from tests.external import stub_model
from tests.support.cluster import need_no_network

pytestmark = [pytest.mark.external, pytest.mark.timeout(240)]

MODULES = Path(__file__).parents[2] / ".agents" / "node_modules"


@pytest.fixture
def opencode(cluster):
    need_no_network()
    binary = min(MODULES.glob("opencode-linux-*/bin/opencode"), key=lambda path: len(str(path)))
    model = stub_model.serve()
    options = {"baseURL": f"http://127.0.0.1:{model.server_port}/v1", "apiKey": "dummy"}
    models = {"m": {"limit": {"context": 100_000, "output": 4096}}}
    provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": models}
    # No "permission" here: asking first must come from the preset.
    config = {"autoupdate": False, "share": "disabled", "enabled_providers": ["stub"], "model": "stub/m"}
    cluster.env |= {
        "PATH": f"{binary.parent}:/usr/bin:/bin",
        "OPENCODE_CONFIG_CONTENT": json.dumps(config | {"provider": {"stub": provider}}),
        "npm_config_registry": "http://127.0.0.1:9",
    }
    for feature in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS"):
        cluster.env[f"OPENCODE_DISABLE_{feature}"] = "1"
    yield
    model.shutdown()


def test_from_prompt_through_approval_to_a_file_and_on_after_a_kill(cluster, opencode, leader):
    api = cluster.follow("api", "--agent", "opencode")
    approval = api.ask("write hello")
    assert "+hello from the agent" in approval.text
    assert not (api.path / "hello.txt").exists()

    cluster.user.tap(approval, "Allow once")
    assert api.hears("I wrote").text == "I wrote hello.txt."
    assert (api.path / "hello.txt").read_text() == "hello from the agent\n"

    api.process.kill()
    assert api.start().ask("and now?").text == "I remember the file: True"


def test_the_demo_takes_a_real_agent(cluster, opencode):
    (cluster.root / "shop").mkdir()
    done = cluster.run("demo", "--agent", "opencode", "shop", "--check")

    assert done.returncode == 0, done.stderr
    assert "ok  A shop: pineapple" in done.stdout
