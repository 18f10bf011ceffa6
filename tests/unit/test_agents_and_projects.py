"""The config's `[agents.NAME]` and `[[projects]]`, and how they complete a follower's options."""

import os
import subprocess
import sys

import pytest

from tests.support.cluster import git, make_repository
from topicbus.follow_choices import as_before, choose_options
from topicbus.projects import project_for
from topicbus_follower.runners.presets import PRESETS, available_agents, find_agent
from topicbus_follower.workspace import locate_workspace
from topicbus_shared.base.errors import ConfigError
from topicbus_shared.config.follow_options import FollowOptions
from topicbus_shared.config.home import find_home
from topicbus_shared.config.saved_options import save_options
from topicbus_shared.config.settings import load_settings

TOKEN = "123456789:AAsecretsecretsecretsecretsecret"


@pytest.fixture
def home(tmp_path):
    (tmp_path / "api").mkdir()
    return find_home({"TOPICBUS_HOME": str(tmp_path)})


@pytest.fixture
def load(home):
    def load(text):
        home.config_file.write_text(text)
        return load_settings(home, {})

    return load


@pytest.fixture
def choose(home, load):
    def choose(project, **given):
        settings = load(f'[[projects]]\npath = "api"\n{project}')
        workspace = locate_workspace(home.state / "api", None)
        return choose_options(FollowOptions(str(workspace.path), **given), home, settings, workspace)

    return choose


@pytest.mark.parametrize(
    "command", ["\"run --as 'a b'\"", "\"run\u00a0--as 'a b'\"", '["run", "--as", "a b"]']
)
def test_an_agent_s_command_is_a_line_or_a_list(load, command):
    settings = load(f"[agents.Mine]\ncommand = {command}\nenv = {{ DEBUG = true, LEVEL = 3 }}")
    spec = find_agent(settings, " MINE ")

    assert (spec.name, spec.command) == ("mine", ("run", "--as", "a b"))
    assert spec.env == {"DEBUG": "true", "LEVEL": "3"}


def test_a_preset_keeps_its_sessions_and_its_ask_first_mode_under_another_command(load, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the shell's")
    settings = load(
        f'token = "{TOKEN}"\n[agents.codex]\ncommand = "npx codex"\n[agents.pi.env]\nCOPY = "bot{TOKEN}"\n'
        '[agents.work]\ncommand = "codex-acp"\nenv.OPENAI_API_KEY = "secret"'
    )
    codex, work, pi = (find_agent(settings, name) for name in ("codex", "work", "pi"))

    assert (codex.command, codex.identity, codex.ask_mode) == (("npx", "codex"), "codex-acp", "read-only")
    assert work.ask_mode == "read-only" and work.identity != codex.identity
    assert work.env == {"INITIAL_AGENT_MODE": "read-only", "OPENAI_API_KEY": "secret"}
    assert (pi.command, pi.caution, pi.env) == (("pi-acp",), PRESETS["pi"].caution, {})
    assert "secret" not in repr([work, settings.agents])


def test_only_installed_agents_are_available(load, home, monkeypatch):
    for program in ("codex-acp", "api/run"):
        (home.state / program).touch(mode=0o755)
    monkeypatch.setenv("PATH", str(home.state))
    settings = load('[agents.mine]\ncommand = "api/run"\n[agents.gone]\ncommand = "nowhere"')

    assert available_agents(settings) == ["codex", "mine"]


def test_the_supervisor_s_functions_do_not_import_the_acp_sdk():
    code = "import sys, topicbus.projects, topicbus_follower.runners.presets; sys.exit('acp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('agents = ["claude"]', r"line \[agents.NAME\]"),
        ('[[agents]]\ncommand = "x"', r"line \[agents.NAME\]"),
        ('[agents."my agent"]\ncommand = "x"', "letters, digits"),
        ('[agents.glm-4.6]\ncommand = "x"', "no dot"),
        ('[agents.a]\ncommand = "x"\n[agents.A]\ncommand = "x"', "twice"),
        ("[agents.a]", "needs a command"),
        ('[agents.a]\ncommand = ["x", 1, "secret"]', "needs a command"),
        ('[agents.a]\ncommand = "x \'secret"', "quotes"),
        ('[agents.a]\ncommand = "KEY=secret x"', "without a shell"),
        ('[agents.a]\ncomand = "x"', "Did you mean 'command'"),
        ('[agents.a]\ncommand = "x"\nenv = ["KEY=secret"]', "table of variables"),
        ('[agents.a]\ncommand = "x"\nenv = { "KEY=secret" = "" }', "table of variables"),
        ('[agents.a]\ncommand = "x"\nenv.KEY = ["secret"]', "KEY in its env"),
        ('[agents.a]\ncommand = "x"\nenv.TOPICBUS_RUN = "secret"', "Remove it"),
        ('[agents.a]\ncommand = "x"\nroots = ["~"]', "Move it above"),
        ('[projects]\npath = "a"', r"line \[\[projects\]\]"),
        ('[[projects]]\npath = ""', "is empty"),
        ('[[projects]]\npath = "a"\nworktree = "b"', r"belongs in a \[\[workspaces\]\]"),
        ('mode = "plan"', "belongs in"),
        ('[[projects]]\npath = "a"\nagent = "hal"', "must be one of claude"),
        ('[[projects]]\npath = "a"\nexec = "cat"\nmode = "plan"', "Only an ACP agent"),
        ('[[projects]]\npath = "a"\nsetup = ["npm", "secret"]', "setup"),
        ('[[projects]]\npath = "a"\n[[projects]]\npath = "./a/"', "Merge them"),
    ],
)
def test_a_bad_table_is_named_without_its_values(load, content, words):
    with pytest.raises(ConfigError, match=words) as caught:
        load(content)
    assert "secret" not in str(caught.value)


def test_the_nearest_project_applies_also_through_links_and_worktrees(load, home):
    root = home.state
    (root / "api/web").mkdir()
    make_repository(root / "api", **{"web/page": ""})
    git(root / "api", "worktree", "add", "-q", str(root / "api.worktrees/fix"))
    (root / "link").symlink_to("api")
    (root / "api-two").mkdir()
    settings = load("".join(f'[[projects]]\npath = "{path}"\n' for path in (".", "link", "api/web")))

    def found(path):
        return os.path.relpath(project_for(settings, root / path).path, root)

    assert [found("api"), found("api.worktrees/fix"), found("api-two")] == ["link", "link", "."]
    assert found("link/web") == found("api.worktrees/fix/web") == "api/web"
    assert project_for(settings, root.parent) is None


def test_a_project_fills_in_only_what_is_left_out(choose):
    project = 'agent = "Claude"\nmodel = "opus"\nmode = "plan"\nsetup = "make"\nallow_branch = true'

    own, filled = choose(project, mode="default")
    assert (filled.agent, filled.model, filled.mode, filled.setup) == ("Claude", "opus", "default", "make")
    assert filled.allow_branch and (own.agent, own.model, own.setup) == ("Claude", None, None)
    assert choose(project, agent="claude").effective.model == "opus"
    _, other = choose(project, agent="codex", setup="", switched_off=frozenset({"allow_branch"}))
    assert (other.model, other.mode, other.setup, other.allow_branch) == (None, None, "", False)
    assert choose('mode = "plan"', agent="codex").effective.mode == "plan"
    assert choose('mode = "plan"', exec="cat").effective.mode is None


def test_a_switch_that_is_false_differs_from_one_that_is_left_out(load):
    off, unset = load(
        '[[workspaces]]\npath = "a"\nallow_branch = false\n[[workspaces]]\npath = "b"'
    ).workspaces

    assert "--no-allow-branch" in off.arguments(promote=True) and not unset.switched_off


def test_saved_options_come_after_a_project_s_agent_unless_they_are_asked_for(choose, home):
    workspace = locate_workspace(home.state / "api", None)
    with pytest.raises(ConfigError, match="exactly one"):
        choose("")
    save_options(home, workspace.id, FollowOptions(str(workspace.path), acp="mine", mode="plan"))

    assert choose("").effective.runner == {"acp": "mine"}
    assert choose('agent = "pi"').effective.runner == {"agent": "pi"}
    assert as_before(FollowOptions("."), home, workspace).mode == "plan"
    assert as_before(FollowOptions(".", agent="pi"), home, workspace).mode is None
