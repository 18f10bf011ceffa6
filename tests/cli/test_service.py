"""`service install`: replacing a launchd job, `service.env`, and the warnings of what a service lacks."""

import os
import subprocess
from pathlib import Path

import pytest

from topicbus import service, service_env, service_gaps
from topicbus_shared.base.errors import ConfigError, TopicbusError
from topicbus_shared.config.follow_options import FollowOptions
from topicbus_shared.config.home import find_home
from topicbus_shared.config.settings import Settings, load_settings


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    home = find_home({"TOPICBUS_HOME": str(tmp_path)})
    home.config_file.write_text('token = "123:abc"\napi_url = "http://127.0.0.1:1"\n')
    return home


class Launchd:
    """After `bootout`, the job stays loaded for `lingering` more calls, and `bootstrap` fails meanwhile."""

    def __init__(self):
        self.is_loaded, self.lingering, self.starts = False, None, 0

    def run(self, command, **options):
        if self.lingering is not None:
            self.is_loaded = self.lingering > 0
            self.lingering = self.lingering - 1 if self.is_loaded else None
        status = 0 if self.is_loaded else 113
        if command[1] == "bootstrap":
            status, self.is_loaded = 5 if self.is_loaded else 0, True
            self.starts += status == 0
        elif command[1] == "bootout" and self.is_loaded and self.lingering is None:
            self.lingering = 3
        return subprocess.CompletedProcess(command, status, "", "")


@pytest.fixture
def launchd(monkeypatch):
    monkeypatch.setattr(service.shutil, "which", lambda program, path=None: program)
    monkeypatch.setattr(service.subprocess, "run", (launchd := Launchd()).run)
    monkeypatch.setattr(service, "_UNLOAD_POLL_S", 0)
    return launchd


def test_a_reinstall_waits_until_launchd_has_unloaded_the_old_job(home, launchd):
    definition = service.define(home, "launchd")
    service.install(home, definition, start=True)
    service.install(home, definition, start=True)
    service.uninstall(definition)
    service.install(home, definition, start=True)

    assert launchd.starts == 3


def test_a_job_that_never_unloads_is_reported(home, launchd, monkeypatch):
    monkeypatch.setattr(service, "_UNLOAD_TIMEOUT_S", 0)
    launchd.is_loaded, launchd.lingering = True, 10**9

    with pytest.raises(TopicbusError, match=r"still loaded.*launchctl print"):
        service.install(home, service.define(home, "launchd"), start=True)


def test_a_failed_stop_still_removes_the_file(home, launchd):
    service.install(home, definition := service.define(home, "launchd"), start=False)

    with pytest.raises(service.ManagerError, match="status 113"):
        service.uninstall(definition)
    assert not definition.path.exists()


def test_the_recorded_path_outlives_the_shell_of_fnm(home, monkeypatch):
    (link := home.state / "fnm_multishells/12_34").parent.mkdir()
    link.symlink_to(home.state / "node-24")
    monkeypatch.setenv("PATH", f"{link}/bin:/usr/bin")

    assert service.define(home, "systemd").env["PATH"] == f"{home.state}/node-24/bin:/usr/bin"


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("KEY=a b#c", "a b#c"),
        ("\ufeff# Mine\r\n\r\n  export KEY = 'a $HOME'  # why\r\n", "a $HOME"),
        ('KEY="a \\"b\\""', 'a "b"'),
        ("KEY\u00a0=\u00a0“a”\n", "a"),
        ("KEY='two\nlines'\n", "two\nlines"),
        ("KEY=first\nKEY=\n", ""),
        ("KEY=  # none yet", ""),
        ("KEY=~/a", "{}/a"),
        ('KEY="${HOME}/a" ', "{}/a"),
        ("KEY=$(id)", "$(id)"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_the_file_is_read_as_people_write_it(home, text, value, encoding):
    home.service_env.write_bytes(text.encode(encoding))

    assert service_env.read(home) == ({"KEY": value.format(home.state)}, [])


def test_a_bad_line_is_named_by_its_number_and_the_rest_is_used(home):
    home.service_env.write_text("secret\nA='secret\nB=2\nTOPICBUS_HOME=/secret\nC=secret\0\n")

    variables, problems = service_env.read(home)

    assert variables == {"B": "2"} and [problem.split()[1] for problem in problems] == ["1", "2", "4", "5"]
    assert "secret" not in " ".join(problems)


@pytest.mark.parametrize("value", ["", "it's", '~/$HOME \\ " # x', "a\nOTHER=b", "\udcff"])
def test_a_copy_is_exact_and_keeps_the_rest_of_the_file(home, monkeypatch, value):
    (path := home.service_env).write_text("# Mine\nKEY='old\nvalue'\nKEPT=1")
    monkeypatch.setenv("KEY", value)

    service_env.copy_from_shell(home, ["KEY"])

    assert service_env.read(home) == ({"KEPT": "1", "KEY": value}, [])
    assert path.read_bytes().startswith(b"# Mine\nKEPT=1\n")


@pytest.mark.parametrize("name", ["KEY=secret", "a_pasted_secret", "TOPICBUS_HOME"])
def test_a_copy_of_what_is_no_variable_is_refused_without_showing_it(home, name):
    with pytest.raises(ConfigError, match="--copy") as refusal:
        service_env.copy_from_shell(home, [name])
    assert "secret" not in str(refusal.value) and not home.service_env.exists()


def warnings(shell, service=None):
    return "\n".join(service_gaps.describe_variables(shell, service or {}, "install", Path("service.env")))


NEEDED = """
ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN ANTHROPIC_BASE_URL ANTHROPIC_MODEL CLAUDE_CODE_OAUTH_TOKEN
CLAUDE_CONFIG_DIR CLAUDE_CODE_USE_BEDROCK AWS_PROFILE AWS_REGION AWS_BEARER_TOKEN_BEDROCK CLOUD_ML_REGION
OPENAI_API_KEY OPENAI_BASE_URL CODEX_HOME AZURE_OPENAI_API_KEY GEMINI_API_KEY GEMINI_CLI_HOME GOOGLE_API_KEY
GOOGLE_CLOUD_PROJECT GOOGLE_APPLICATION_CREDENTIALS GOOGLE_GENAI_USE_VERTEXAI GOOGLE_GEMINI_BASE_URL
OPENCODE_CONFIG XDG_DATA_HOME OPENROUTER_API_KEY PI_CODING_AGENT_DIR COPILOT_GITHUB_TOKEN GH_TOKEN HF_TOKEN
https_proxy HTTP_PROXY NO_PROXY NODE_EXTRA_CA_CERTS
"""


def test_each_variable_of_an_agent_is_named_and_no_other():
    others = ["HOME", "PIP_CERT", "EDITOR", "CLAUDE_CODE_SSE_PORT", "TOPICBUS_RUN"]
    text = warnings(dict.fromkeys(NEEDED.split() + others, "secret") | {"XAI_API_KEY": ""})

    assert sorted(text.split(" --copy ")[1:]) == sorted(NEEDED.split()) and "secret" not in text


def test_an_aws_session_is_not_offered_for_copying():
    text = warnings({"AWS_SESSION_TOKEN": "a", "AWS_ACCESS_KEY_ID": "b"})

    assert (
        "AWS_ACCESS_KEY_ID, AWS_SESSION_TOKEN, and a copy would expire" in text and text.count("--copy") == 1
    )


@pytest.mark.parametrize(
    ("socket", "of_service", "advice"),
    [
        ("/tmp/ssh-XXabc/agent.12", {}, "ends with this login"),
        ("/tmp/ssh-XXabc/agent.12", {"SSH_AUTH_SOCK": "/run/user/1/keyring"}, "ends with this login"),
        ("/run/user/1/keyring", {}, "install --copy SSH_AUTH_SOCK"),
        ("/run/user/1/keyring", {"SSH_AUTH_SOCK": "/run/user/1/keyring"}, ""),
        ("/private/tmp/com.apple.launchd.abc/Listeners", {}, ""),
    ],
)
def test_the_advice_on_an_ssh_agent_fits_its_kind(socket, of_service, advice):
    text = warnings({"SSH_AUTH_SOCK": socket}, of_service)

    assert advice in text and bool(text) == bool(advice) and socket not in text


def test_only_a_setting_that_differs_from_the_config_is_named(home):
    shell = {"TELEGRAM_BOT_TOKEN": "123:abc", "TOPICBUS_ACTIVITY": "quiet", "TOPICBUS_PREVIEW": "message"}

    [text] = service_gaps.describe_settings(home, shell, {})

    assert "TOPICBUS_ACTIVITY" in text and "set `activity` in" in text


def test_the_services_path_must_find_a_configured_agent(home):
    with home.config_file.open("a") as config:
        config.write('[agents.mine]\ncommand = "my-agent --acp"\n')

    [text] = service_gaps.describe_programs(load_settings(home, {}), str(home.state), "install")

    assert "does not find my-agent. Install it" in text


def test_the_services_path_must_find_the_agents_and_a_new_enough_node(tmp_path, monkeypatch):
    def gaps(*agents, path=str(tmp_path)):
        settings = Settings(workspaces=tuple(FollowOptions(".", agent=agent) for agent in agents))
        return "\n".join(service_gaps.describe_programs(settings, path, "install"))

    def add(name, text):
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)

    assert "finds none of the agents" in gaps() and "does not find pi-acp. Run `npm" in gaps("pi")
    add("pi-acp", "#!/usr/bin/env node\n")
    assert "does not find node, for pi-acp" in gaps()
    add("node", "#!/bin/sh\necho v22.18.0\n")
    assert "Node 22.18.0 is too old for pi-acp" in gaps()
    add("node", "#!/bin/sh\necho v22.19.0\n")
    assert gaps("pi") == ""
    monkeypatch.chdir(tmp_path)
    assert "does not find pi-acp" in gaps("pi", path=os.curdir)
