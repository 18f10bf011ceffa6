"""A sandbox is never lost unasked, and a machine that cannot make one says why. These need no bubblewrap."""

import os
import sys

import pytest
from msgspec.structs import replace

from topicbus.doctor.sandbox import check_sandbox
from topicbus.follow import working_sandbox
from topicbus.follow_choices import as_before, choose_options
from topicbus_follower.sandbox import Sandbox, SandboxError
from topicbus_follower.voice.job import VoiceError
from topicbus_follower.voice.transcriber import Transcriber
from topicbus_follower.workspace import locate_workspace
from topicbus_shared.base.errors import ConfigError
from topicbus_shared.config.follow_options import FollowOptions
from topicbus_shared.config.home import find_home
from topicbus_shared.config.saved_options import save_options
from topicbus_shared.config.settings import load_settings

OFF = frozenset({"sandbox"})


class Machine:
    def __init__(self, root):
        (root / "api").mkdir()
        self.root, self.workspace = root, locate_workspace(root / "api", None)
        self.home = find_home(os.environ)
        self.home.state.mkdir()

    def settings(self, config=""):
        self.home.config_file.write_text(config)
        return load_settings(self.home, {})

    def follow(self, config="", again=False, **given):
        options = FollowOptions(str(self.workspace.path), **given)
        options = as_before(options, self.home, self.workspace) if again else options
        own, effective = choose_options(options, self.home, self.settings(config), self.workspace, self.root)
        save_options(self.home, self.workspace.id, own)
        return effective


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path.resolve()))
    monkeypatch.setenv("TOPICBUS_HOME", str(tmp_path / "bot"))
    return Machine(tmp_path.resolve())


def test_it_stays_through_any_start_until_it_is_switched_off(machine):
    machine.follow(agent="claude", sandbox=True, sandbox_read=("docs",))
    project = '[[projects]]\npath = "../api"\nagent = "pi"\nsandbox = false'

    for given in ({"agent": "codex"}, {"exec": "cat"}, {}, {"again": True}, {"config": project}):
        options = machine.follow(**given)
        assert options.sandbox and options.sandbox_read == (str(machine.root / "docs"),)
    with pytest.raises(ConfigError, match="--no-sandbox"):
        machine.follow(handler="bot:answer")
    assert not machine.follow(switched_off=OFF).sandbox and not machine.follow().sandbox


def test_a_project_gives_it_whatever_was_saved(machine):
    project = '[[projects]]\npath = "../api"\nsandbox = true\nsandbox_write = ["~/out", "data"]'
    assert not machine.follow(project, agent="claude", switched_off=OFF).sandbox

    options = machine.follow(project)

    assert options.sandbox and options.sandbox_write == (f"{machine.root}/out", f"{machine.root}/bot/data")
    with pytest.raises(ConfigError, match="cannot be sandboxed"):
        machine.follow(project, handler="bot:answer")


def test_a_branch_with_another_agent_inherits_it():
    parent = FollowOptions("/api", agent="claude", sandbox=True, sandbox_read=("/a", "/b"))
    arguments = FollowOptions("/api", agent="codex").filled_from(parent.for_branch()).arguments(promote=True)
    assert arguments[-3:] == ["--sandbox", "--sandbox-read=/a", "--sandbox-read=/b"]


def test_paths_alone_are_not_taken_for_a_sandbox(machine):
    with pytest.raises(ConfigError, match="Add --sandbox"):
        machine.follow(agent="claude", sandbox_read=("docs",))


@pytest.mark.parametrize(
    ("platform", "failure", "words"),
    [
        ("darwin", None, "needs Linux"),
        ("linux", None, "apt install bubblewrap"),
        ("linux", "bwrap: No permissions to create a new namespace", "Allow unprivileged user namespaces"),
    ],
)
def test_where_there_can_be_none_the_follower_refuses_and_doctor_says_why(
    machine, monkeypatch, platform, failure, words
):
    if platform == "linux" != sys.platform:
        pytest.skip("needs Linux")
    (machine.root / "bin").mkdir()
    for folder, script in (("api", "exit 0"), ("bin", failure and f"echo {failure} >&2; exit 1")):
        if script:  # The agent's own, in the workspace, must not be taken.
            (machine.root / folder / "bwrap").write_text(f"#!/bin/sh\n{script}\n")
            (machine.root / folder / "bwrap").chmod(0o755)
    settings, options = machine.settings(), machine.follow(exec="cat")
    monkeypatch.setattr(sys, "platform", platform)
    monkeypatch.setenv("PATH", f"{machine.root}/api:{machine.root}/bin")

    with pytest.raises(SandboxError, match=words):
        working_sandbox(machine.home, settings, machine.workspace, replace(options, sandbox=True))

    monkeypatch.setenv("PATH", f"{machine.root}/bin")
    assert check_sandbox(machine.home, settings).ok
    save_options(machine.home, machine.workspace.id, replace(options, sandbox=True))
    finding = check_sandbox(machine.home, settings)
    assert not finding.ok and words in finding.fix


async def test_a_transcribe_command_runs_nothing_of_the_workspace_s(machine, monkeypatch):
    (machine.workspace.path / "sh").write_text("#!/bin/sh\necho planted\n")
    (machine.workspace.path / "sh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{machine.workspace.path}:{os.environ['PATH']}")

    def transcribe(command):
        settings, path = machine.settings(f'transcribe_command = "{command}"'), machine.workspace.path
        return Transcriber(machine.home, settings, path, print, Sandbox(path)).transcribe(path / "note.ogg")

    assert await transcribe("sh -c pwd") == "/"
    with pytest.raises(VoiceError, match="sandboxed agent can change"):
        await transcribe("./transcribe.sh")
