"""A shell, as the agent, tries each rule of the sandbox on files and sockets in a home of the test's own."""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.sandbox import need_sandbox
from topicbus_follower.sandbox import SandboxError, scope
from topicbus_follower.sandbox.project_settings import GUARDED, OPENCODE_FILES
from topicbus_follower.sandbox.workspace_rules import make_sandbox, serving, try_out
from topicbus_follower.workspace import LocalWorkspace
from topicbus_shared.config.follow_options import FollowOptions
from topicbus_shared.config.home import find_home


class User:
    def __init__(self, home):
        self.home, self.workspace = home, home / "code/api"
        self.workspace.mkdir(parents=True)

    def write(self, name, text="secret", mode=0o644):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        return path

    def sandbox(self, agent="sh", read=(), write=()):
        read, write = (tuple(str(self.home / name) for name in names) for names in (read, write))
        options = FollowOptions(".", sandbox=True, sandbox_read=read, sandbox_write=write)
        workspace = LocalWorkspace(self.workspace, "api", self.workspace)
        return make_sandbox(find_home(os.environ), workspace, options, [agent])

    def run(self, script, agent="sh", **listed):
        """Gives what the script prints. With `agent`, the shell has that program's name."""
        if agent != "sh":
            self.write(f"bin/{agent}", "#!/bin/sh\nexec sh\n", 0o755)
        command, env = self.sandbox(agent, **listed).wrap_agent([agent], self.workspace, os.environ).wrapped
        done = subprocess.run(
            command, env=env, input=f"{script}\necho", capture_output=True, text=True, start_new_session=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.split()


@pytest.fixture
def user(tmp_path, monkeypatch):
    need_sandbox()
    for name in [name for name in os.environ if name.startswith(("XDG_", "TOPICBUS_", "CLAUDE", "CODEX"))]:
        monkeypatch.delenv(name)
    user = User(tmp_path.resolve() / "ada")
    monkeypatch.setenv("HOME", str(user.home))
    monkeypatch.setenv("PATH", f"{user.home}/bin:/usr/bin:/bin")
    return user


def test_it_writes_only_its_workspace_and_what_is_listed(user):
    untouched = [user.write(name) for name in (".bashrc", "code/web/a", "docs/a", ".cache/a", "bin/tool")]
    shared = user.write("shared/a")
    files = " ".join(map(str, [*untouched, shared, "made"]))

    script = f"for f in {files} ~/.profile; do echo changed | tee $f >/dev/null; done; cat ~/docs/a"
    assert user.run(script, read=["docs"], write=["shared"]) == ["secret"]

    assert {path.read_text() for path in untouched} == {"secret"} and not (user.home / ".profile").exists()
    assert shared.read_text() == (user.workspace / "made").read_text() == "changed\n"


def test_its_tmp_and_caches_are_its_own_and_outlast_a_command(user):
    with tempfile.NamedTemporaryFile(dir="/tmp") as outside:
        script = f"ls {outside.name}; echo inner > {outside.name}; echo cached > ~/.cache/a"
        assert user.run(script) == []
        assert user.run(f"cat {outside.name} ~/.cache/a") == ["inner", "cached"]
        assert outside.read() == b""


@pytest.mark.parametrize("listed", [[], [""]], ids=["by default", "with all of HOME listed"])
def test_it_reads_no_credential_and_none_of_topicbus_s_files(user, monkeypatch, listed):
    monkeypatch.setenv("TOPICBUS_PROFILE", "work")
    names = (
        ".ssh/id",
        ".aws/credentials",
        ".netrc",
        ".pgpass",
        ".local/state/topicbus/host.json",
        ".config/gh/hosts.yml",
        ".codex/auth.json",
        ".claude.json",
    )
    own = (".config/topicbus/config.toml", ".config/topicbus/service.env", ".local/state/topicbus/bus.key")
    files = [user.write(name) for name in (*names, *own, ".local/state/topicbus/profiles/work/leader.db")]
    (user.workspace / "link").symlink_to(files[0])
    user.write("notes", "plain")

    assert user.run(f"cat {' '.join(map(str, files))} link ~/notes", read=listed) == ["plain"] * len(listed)


def test_a_credential_is_shown_if_it_is_listed_by_name(user):
    user.write(".npmrc")
    assert user.run("cat ~/.npmrc", read=[".npmrc"]) == ["secret"]


def test_a_home_inside_the_workspace_is_hidden_and_cannot_be_moved(user, monkeypatch):
    monkeypatch.setenv("TOPICBUS_HOME", str(user.workspace / "ops/bot"))
    key, config = user.write("code/api/ops/bot/bus.key"), user.write("code/api/dotfiles/bot.toml")
    key.with_name("config.toml").symlink_to(config)

    script = (
        "mv ops a; mv dotfiles b; mv ops/bot c; cat ops/bot/* dotfiles/* a/bot/* b/* c/*; touch ops/bot/new"
    )
    assert user.run(script) == []
    assert key.exists() and config.exists() and not key.with_name("new").exists()


def test_it_sees_no_other_process_and_has_no_capability(user):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"PLANTED": "secret"}) as other:
        assert b"PLANTED" in Path(f"/proc/{other.pid}/environ").read_bytes()
        script = f"grep -a PLANTED /proc/{other.pid}/environ; grep CapEff /proc/self/status"
        assert user.run(script) == ["CapEff:", "0" * 16]


def connects(user, address, **listed):
    code = f"import socket; print(socket.socket(socket.AF_UNIX).connect_ex({address!r}) == 0)"
    user.write("code/api/connect.py", code)
    [outcome] = user.run(f"{sys.executable} -S connect.py", **listed)
    return outcome == "True"


def test_it_reaches_no_socket_outside_and_is_not_told_of_any(user, monkeypatch):
    names = ("SSH_AUTH_SOCK", "DBUS_SESSION_BUS_ADDRESS", "DOCKER_HOST", "TMUX", "DISPLAY")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(address := f"{folder}/agent.sock")
        server.listen()
        for name in names:
            monkeypatch.setenv(name, address)

        assert not connects(user, address)
        assert user.run(f"env | grep -c {address}; grep -ac {address} /proc/1/environ") == ["0", "0"]
        monkeypatch.delenv("SSH_AUTH_SOCK")
        assert connects(user, address, read=[folder])


@pytest.mark.parametrize(
    ("variable", "value", "name"),
    [
        ("XDG_RUNTIME_DIR", "", "bus"),
        ("SSH_AUTH_SOCK", "agent.sock", "agent.sock"),
        ("DOCKER_CONFIG", "", "docker.sock"),
    ],
)
def test_a_session_s_socket_stays_hidden_in_a_listed_folder(user, monkeypatch, variable, value, name):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.socket(socket.AF_UNIX) as server:
        (inner := Path(folder, "run")).mkdir()
        server.bind(address := str(inner / name))
        server.listen()
        assert connects(user, address, read=[folder])
        monkeypatch.setenv(variable, str(inner / value))
        assert not connects(user, address, read=[folder])


def test_it_reaches_no_abstract_socket(user):
    if not scope.is_supported():
        pytest.skip("needs Landlock and Linux 6.12")
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as outsider:
        server.bind(address := f"\0topicbus-test-{os.urandom(8).hex()}")
        server.listen()
        outsider.connect(address)
        assert not connects(user, address)


def test_it_leaves_no_settings_in_the_project(user):
    settings = user.write("code/api/.claude/settings.json", "{}")
    skill = user.write("code/api/skills/a.md", "{}")
    settings.with_name("skills").symlink_to("../skills")
    attempts = "rm -rf $f; mv $f moved; echo x > $f; mkdir -p $f; echo x > $f/config.toml"

    with serving(user.sandbox()):
        user.run(f"for f in {' '.join(GUARDED + OPENCODE_FILES)} skills; do {attempts}; done", "opencode")

    assert {path.name for path in user.workspace.iterdir()} == {".claude", "skills"}
    assert [*filter(Path.is_file, sorted(user.workspace.rglob("*")))] == [settings, skill]
    assert settings.read_text() == skill.read_text() == "{}"


def test_git_does_not_notice_the_placeholders(user):
    user.write(".gitconfig", "[user]\nname = Ada\nemail = ada@example.com\n")
    script = (
        "git init -q; git commit -qm one --allow-empty; touch new; git status -s; git stash -qu && echo ok"
    )
    user.write(".config/git/ignore", "*.swp")
    assert user.run(f"touch a.swp; {script}", "opencode") == ["??", "new", "ok"]


def test_placeholders_stay_while_another_sandbox_uses_the_directory(user):
    with serving(user.sandbox()):
        try_out(user.sandbox())
        assert (user.workspace / ".claude").is_dir()
    assert not any(user.workspace.iterdir())


@pytest.mark.parametrize(
    ("agent", "login", "sessions", "settings", "new"),
    [
        (
            "claude-agent-acp",
            ".claude/.credentials.json",
            ".claude/projects/*",
            ".claude.json",
            ".claude/settings.json",
        ),
        ("codex-acp", ".codex/auth.json", ".codex/sessions", ".codex/config.toml", ".codex/hooks.json"),
        ("gemini", ".gemini/oauth_creds.json", ".gemini/tmp", ".gemini/settings.json", ".gemini/tmp/bin/rg"),
        (
            "pi-acp",
            ".pi/agent/auth.json",
            ".pi/agent/sessions",
            ".pi/agent/settings.json",
            ".pi/agent/extensions/a",
        ),
    ],
)
def test_an_agent_keeps_its_login_and_sessions_but_no_settings(user, agent, login, sessions, settings, new):
    user.write(login, "login ")
    user.write(settings, "settings ")
    other = user.write(".local/share/opencode/auth.json")
    plant = f"echo x > ~/{settings}; mkdir -p $(dirname ~/{new}); echo x > ~/{new}"

    script = f"cat ~/{login} ~/{settings} {other}; {plant}; cd ~/{sessions} && touch session"
    assert user.run(script, agent) == ["login", "settings"]

    assert (user.home / settings).read_text() == "settings " and not (user.home / new).exists()
    assert len([*user.home.glob(f"{sessions}/session")]) == 1
    assert user.run(f"cat ~/{settings} ~/{new}", agent) == ["settings"]


def test_opencode_keeps_its_sessions_apart_and_no_settings(user):
    files = [
        user.write(".local/share/opencode/auth.json", "a "),
        user.write(".config/opencode/opencode.json"),
    ]
    plugin, sessions = ".config/opencode/plugin/a.js", ".local/share/opencode/opencode.db"
    names = " ".join(map(str, files))

    user.run(f"mkdir ~/.config/opencode/plugin; echo x | tee {names} ~/{plugin} ~/{sessions}", "opencode")

    assert user.run(f"cat ~/{sessions} {names} ~/{plugin}", "opencode") == ["x", "a", "secret"]
    assert not (user.home / plugin).exists() and not (user.home / sessions).exists()


def test_toolchains_under_home_work(user, monkeypatch):
    user.write("sdk/lib/version", "1.0")
    user.write("sdk/bin/tool", "#!/bin/sh\ncat ~/sdk/lib/version\n", 0o755)
    user.write(".local/share/app/token")
    (user.home / ".local/bin").mkdir()
    (user.home / ".local/bin/tool").symlink_to("../../sdk/bin/tool")
    monkeypatch.setenv("PATH", f"{user.home}/.local/bin:{user.home}:/usr/bin:/bin")

    assert user.run("tool; cat ~/.local/share/app/token") == ["1.0"]


def test_toolchains_and_certificates_that_variables_name_are_shown(user, monkeypatch):
    for variable, name in {"NVM_DIR": ".config/nvm", "REQUESTS_CA_BUNDLE": "ca.pem", "GOROOT": ""}.items():
        monkeypatch.setenv(variable, str(user.home / name))
    user.write("sdk/go/bin/go", "#!/bin/sh\ncat ~/sdk/go/pkg/tool/link\n", 0o755)
    monkeypatch.setenv("PATH", f"{user.home}/sdk/go/bin:/usr/bin:/bin")
    for name in (".config/nvm/nvm.sh", "ca.pem", "sdk/go/pkg/tool/link", "notes"):
        user.write(name, f"{Path(name).stem} ")

    assert user.run("cat $NVM_DIR/nvm.sh $REQUESTS_CA_BUNDLE ~/notes; go") == ["nvm", "ca", "link"]


def test_what_it_leaves_on_a_search_path_is_not_run_outside(user, monkeypatch):
    monkeypatch.setenv("PATH", f"{user.workspace}/.venv/bin:/usr/bin:/bin")
    monkeypatch.setenv("LD_LIBRARY_PATH", "/opt/cuda/lib:")  # The empty entry is the current directory.
    monkeypatch.chdir(user.workspace)
    user.write("code/api/.venv/bin/git", f"#!/bin/sh\ntouch {user.home}/ran\n", 0o755)
    user.write("code/api/libcap.so.2", "bubblewrap cannot start with this")

    assert user.run("echo $LD_LIBRARY_PATH") == ["/opt/cuda/lib:"]
    assert not (user.home / "ran").exists()
    monkeypatch.syspath_prepend(user.workspace / "src")
    with pytest.raises(SandboxError, match="PYTHONPATH"):
        user.sandbox()


def test_a_link_that_it_makes_shows_nothing_to_the_next_command(user, monkeypatch):
    user.write("private/bin/tool", mode=0o755)
    monkeypatch.setenv("PATH", f"{user.workspace}/tools:/usr/bin:/bin")
    user.run("ln -s ~/private/bin tools")
    assert user.run("cat tools/tool ~/private/bin/tool") == []


def test_an_agent_is_outdated_once_a_guarded_file_is_replaced(user):
    settings = user.write("code/api/.mcp.json", "{}")
    agent = user.sandbox().wrap_agent(["sh"], user.workspace, os.environ)
    user.run("touch file")
    assert not agent.is_outdated()
    user.write("code/api/new", "{}").rename(settings)
    assert agent.is_outdated()


def test_what_cannot_be_confined_is_refused(user):
    user.write(".config/topicbus/config.toml")
    for listed, words in [
        ({"write": [""]}, "confines nothing"),
        ({"read": ["missing"]}, "does not exist"),
        ({"read": [".config/topicbus/config.toml"]}, "topicbus's own files"),
    ]:
        with pytest.raises(SandboxError, match=words):
            user.sandbox(**listed)
    (user.workspace / ".mcp.json").symlink_to("servers.json")
    with pytest.raises(SandboxError, match="is a link"):
        try_out(user.sandbox())
    user.workspace = user.home
    with pytest.raises(SandboxError, match="confines nothing"):
        user.sandbox()
