"""What `topicbus init` asks in a terminal, with stand-ins for an agent and for systemctl."""

import os
import shutil
import sys

import pytest

from tests.support.cluster import TOPICBUS, wait_for
from tests.support.terminal import Terminal
from tests.system.test_init_and_pairing import code_in, config
from topicbus.init_questions import find_roots, parse_roots
from topicbus_shared.base.errors import ConfigError

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the stand-in is for systemd")
STARTS_UP = f'case "$*" in *restart*) {TOPICBUS} up </dev/null >"$HOME/up.log" 2>&1 & esac'


def add_repositories(root, *paths):
    for path in paths:
        (root / path / ".git" / "objects").mkdir(parents=True)


def install(cluster, program, script=""):
    (path := cluster.root / "bin" / program).write_text(f'#!/bin/sh\necho "$@" >> "$HOME/calls"\n{script}\n')
    path.chmod(0o755)


@pytest.fixture
def machine(cluster, monkeypatch):
    """Has Codex, two repositories, a config with the token, and nothing else on its PATH."""
    monkeypatch.chdir(cluster.root)
    (cluster.root / "bin").mkdir()
    (cluster.root / "bin/git").symlink_to(shutil.which("git"))
    cluster.env["PATH"] = str(cluster.root / "bin")
    install(cluster, "codex-acp")
    add_repositories(cluster.root, "code/api", "code/team/web")
    cluster.home.state.mkdir(exist_ok=True)
    cluster.home.config_file.write_text(f'token = "{cluster.env.pop("TELEGRAM_BOT_TOKEN")}"  # mine\n')
    return cluster


@on_linux
@pytest.mark.installed
def test_the_service_s_leader_does_the_pairing_and_runs_on(machine):
    machine.configure(owner="")
    install(machine, "systemctl", STARTS_UP)
    machine.env["OPENAI_API_KEY"] = "dummy"
    with Terminal(machine, "init") as init:
        init.shows("Installed agents: codex"), init.shows("~/code   (2 repositories)")
        init.enter("~/cod"), init.shows("There is no directory ~/cod.")
        init.enter("y"), init.shows("Install the service?")
        init.enter("Y"), init.shows("Waiting")
        leader = machine.status()["leader"]["pid"]
        start = machine.user.say(f"/start {code_in(init.screen)}")
        init.shows("Next, send /open"), init.shows("follow --agent codex")
        assert init.popen.wait(40) == 0 and "keep this running" not in init.screen
        assert "--copy OPENAI_API_KEY" in init.screen.partition("Paired with")[2]

    first = machine.reply_to(start)
    assert "Paired" in first.text and config(machine)["roots"] == ["~/code"]
    wait_for(lambda: machine.status()["supervisors"])
    machine.user.tap(first, first.buttons[0])
    wait_for(lambda: [each for each in machine.outside_topics() if "api" in each.buttons])
    assert machine.status()["leader"]["pid"] == leader and not machine.home.leader_log.exists()

    before, calls = machine.home.config_file.read_text(), (machine.root / "calls").read_text()
    with Terminal(machine, "init") as init:
        init.shows("Now: ~/code"), init.enter("")
        assert init.popen.wait(40) == 0 and "topicbus restart" in init.screen
    assert (machine.home.config_file.read_text(), (machine.root / "calls").read_text()) == (before, calls)

    (machine.root / ".config/systemd/user/topicbus.service").unlink()  # As if `up` was started by hand.
    again = machine.ok("init")
    assert "topicbus restart" in again and "keep this running" not in again


@on_linux
def test_enter_and_the_end_of_input_change_nothing_and_a_no_names_up(machine):
    install(machine, "systemctl")
    with Terminal(machine, "init") as init:
        init.shows("Enter skips"), init.enter("")
        init.shows("Install the service?"), init.enter("\x04")
        assert init.popen.wait(40) == 0 and "Next, in a repository" in init.screen
    assert "roots" not in config(machine)

    with Terminal(machine, "init", "--root", str(machine.root / "code/team")) as init:
        init.shows("Install the service?"), init.enter("no")
        assert init.popen.wait(40) == 0 and "Where are" not in init.screen and "topicbus up" in init.screen
    assert config(machine)["roots"] == ["~/code/team"] and not (machine.root / "calls").exists()


@on_linux
def test_flags_answer_without_a_terminal_and_a_failed_service_loses_nothing(machine):
    install(machine, "systemctl", "echo 'Failed to connect to bus' >&2; exit 1")
    assert "no directory nowhere" in machine.refused("init", "--root", "nowhere", status=2)

    done = machine.run("init", "--root", "code", "--service")
    assert done.returncode == 1 and "Failed to connect to bus" in done.stdout and "topicbus up" in done.stdout
    assert config(machine)["roots"] == ["~/code"] and "# mine" in machine.home.config_file.read_text()


def test_a_script_in_a_terminal_is_asked_nothing(machine):
    with Terminal(machine, "init", "--token", machine.sim.token) as init:
        assert init.popen.wait(40) == 0 and "Where are" not in init.screen


@pytest.mark.parametrize(
    "typed",
    [
        "~/code, ~/my work",
        "1 '~/my work/'",
        r"$HOME/code ~/my\ work ",
        "code:my work",
        '["~/code", "~/my work"]',
        "“~/code” “~/my work”",
    ],
)
def test_directories_are_read_as_people_type_them(tmp_path, monkeypatch, typed):
    monkeypatch.setenv("HOME", str(tmp_path)), monkeypatch.chdir(tmp_path)
    add_repositories(tmp_path, "code", "my work")

    assert parse_roots(typed.strip(), ["~/code"]) == ["~/code", "~/my work"]
    assert parse_roots("~/my work", []) == ["~/my work"]
    with pytest.raises(ConfigError, match="no directory ~/gone"):
        parse_roots("~/code, ~/gone", [])


def test_usual_places_and_the_current_one_are_suggested_but_never_the_whole_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    add_repositories(tmp_path, ".", "Projects/a", "Projects/b", "odd/c", "alone", "Music/d")
    os.mkdir(tmp_path / "src")

    assert find_roots(tmp_path, tmp_path / "odd/c") == {"~/Projects": 2, "~/odd": 1}
    assert find_roots(tmp_path, tmp_path / "alone") == {"~/Projects": 2, "~/alone": 1}
    assert find_roots(tmp_path, tmp_path) == {"~/Projects": 2}
