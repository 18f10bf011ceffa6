"""The five real agents, from the pinned install that `make test-external` makes, on a scripted `model`.

Each fixture sets one agent up for `cluster.follow(NAME, "--agent", AGENT)`, and returns the preset's name.
It adds only the model's address, a dummy key, and what turns off telemetry and updates. All else, such as
asking first, must come from the preset, so that no setting here can hide a fault.
"""

import json
import shutil
from pathlib import Path

import pytest

from tests.external.stub_model import Model
from tests.support.cluster import need_no_network

AGENTS = Path(__file__).parents[2] / ".agents"
MODULES = AGENTS / "node_modules"


@pytest.fixture
def model():
    need_no_network()
    model = Model()
    yield model
    model.close()


@pytest.fixture(params=["claude", "codex", "gemini", "opencode", "pi"])
def real_agent(request):
    """Each agent in turn. For some of them: `parametrize("real_agent", [...], indirect=True)`."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def claude(cluster, model):
    put_on_path(cluster, MODULES / ".bin/claude-agent-acp")
    cluster.env |= {
        "ANTHROPIC_BASE_URL": model.url,
        "ANTHROPIC_API_KEY": "dummy",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_AUTOUPDATER": "1",
        "DISABLE_TELEMETRY": "1",
    }
    return "claude"


@pytest.fixture
def codex(cluster, model):
    put_on_path(cluster, MODULES / ".bin/codex-acp")
    config = f"""
        model = "gpt-5.5"
        model_provider = "stub"
        check_for_update_on_startup = false
        analytics.enabled = false
        features.plugins = false
        features.apps = false

        [model_providers.stub]
        name = "stub"
        base_url = "{model.url}/v1"
        wire_api = "responses"
        env_key = "OPENAI_API_KEY"
    """
    write_in_home(cluster, ".codex/config.toml", config)
    cluster.env["OPENAI_API_KEY"] = "dummy"
    return "codex"


@pytest.fixture
def gemini(cluster, model):
    put_on_path(cluster, MODULES / ".bin/gemini")
    settings = {
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "model": {"name": "gemini-2.5-flash"},
    }
    write_in_home(cluster, ".gemini/settings.json", json.dumps(settings))
    cluster.env |= {
        "GEMINI_API_KEY": "dummy",
        "GOOGLE_GEMINI_BASE_URL": model.url,
        "GEMINI_CLI_TRUST_WORKSPACE": "true",  # As a user who has trusted the folder.
    }
    return "gemini"


@pytest.fixture
def opencode(cluster, model):
    # Its link in .bin needs an install script, and none is run.
    put_on_path(cluster, min(MODULES.glob("opencode-linux-*/bin/opencode"), key=lambda path: len(str(path))))
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{model.url}/v1", "apiKey": "dummy"},
        "models": {"m": {"limit": {"context": 100_000, "output": 4096}}},
    }
    config = {"autoupdate": False, "share": "disabled", "enabled_providers": ["stub"], "model": "stub/m"}
    cluster.env |= {
        "OPENCODE_CONFIG_CONTENT": json.dumps(config | {"provider": {"stub": provider}}),
        "npm_config_registry": "http://127.0.0.1:9",
    }
    for feature in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS"):
        cluster.env[f"OPENCODE_DISABLE_{feature}"] = "1"
    return "opencode"


@pytest.fixture
def pi(cluster, model):
    put_on_path(cluster, MODULES / ".bin/pi-acp", MODULES / ".bin/pi")
    provider = {
        "baseUrl": f"{model.url}/v1",
        "api": "openai-completions",
        "apiKey": "dummy",
        "models": [{"id": "m"}],
    }
    write_in_home(cluster, ".pi/agent/models.json", json.dumps({"providers": {"stub": provider}}))
    settings = {"defaultProvider": "stub", "defaultModel": "m"}
    write_in_home(cluster, ".pi/agent/settings.json", json.dumps(settings))
    # The adapter asks npm for a newer version.
    cluster.env |= {"PI_OFFLINE": "1", "npm_config_offline": "true"}
    return "pi"


def put_on_path(cluster, *programs):
    """Links these and Node into a new directory, since Node's own may hold agents installed globally."""
    directory = cluster.root / "bin"
    directory.mkdir(exist_ok=True)
    node = shutil.which("node", path=AGENTS / "node/bin") or shutil.which("node")
    for program in (Path(node), *programs):
        if not (directory / program.name).exists():
            (directory / program.name).symlink_to(program.resolve(strict=True))
    cluster.env["PATH"] = f"{directory}:/usr/bin:/bin"


def write_in_home(cluster, name, text):
    path = cluster.root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
