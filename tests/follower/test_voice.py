"""Voice notes without the real Whisper. tests/voice has the tests with it."""

import importlib.util
import shlex
import sys
import tomllib
from pathlib import Path

import pytest

from topicbus.doctor.voice import check_voice
from topicbus_follower.voice import extra, transcriber
from topicbus_follower.voice.job import VoiceError
from topicbus_shared.config.home import Home
from topicbus_shared.config.settings import Settings


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "config.toml", tmp_path)


def test_the_suggested_packages_are_those_of_the_extra():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]

    assert list(extra.REQUIREMENTS) == project["optional-dependencies"]["voice"]


@pytest.mark.parametrize(
    ("mark", "has_pip", "start"),
    [
        ("pipx_metadata.json", True, "pipx inject --force 'my tool' "),
        ("uv-receipt.toml", False, "uv pip install --python '/my python' "),
        ("pyvenv.cfg", False, "uv pip install --python '/my python' "),
        ("pyvenv.cfg", True, "'/my python' -m pip install "),
        ("nothing", False, "pip --python '/my python' install "),
    ],
)
def test_the_install_command_fits_the_installer(tmp_path, monkeypatch, mark, has_pip, start):
    (prefix := tmp_path / "my tool").mkdir()
    (prefix / mark).write_text("home = /usr/bin\nuv = 0.9\n")
    monkeypatch.setattr(sys, "prefix", str(prefix))
    monkeypatch.setattr(sys, "executable", "/my python")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: has_pip or None)

    assert extra.install_command() == start + shlex.join(extra.REQUIREMENTS)


@pytest.mark.parametrize(
    ("setting", "located"),
    [
        ("Small", "small"),
        ("Systran/faster-whisper-base", "Systran/faster-whisper-base"),
        ("models/mine", "{}/models/mine"),
        ("./absent", "{}/absent"),
        ("~/absent/", "{}/absent"),
    ],
)
def test_a_model_is_a_name_or_a_folder(home, monkeypatch, setting, located):
    monkeypatch.setenv("HOME", str(home.state))
    (home.state / "models/mine").mkdir(parents=True)

    assert transcriber.locate_model(home, setting) == located.format(home.state)


async def test_a_killed_whisper_is_explained_without_the_proxys_password(home, monkeypatch):
    monkeypatch.setattr(transcriber, "WHISPER_COMMAND", ("sh", "-c", "echo noise; head -1 >&2; kill -9 $$"))
    settings = Settings(proxy="http://me:p@ss@127.0.0.1:1")

    with pytest.raises(VoiceError, match=r"(?s)killed by signal 9.*http://127\.0\.0\.1:1.*memory ran out"):
        await transcriber.run_whisper(home, settings, "note.ogg", print)


@pytest.mark.parametrize(
    ("command", "ok", "words"),
    [
        ("", True, "voice notes are off; this turns them on: "),
        ("cat {}", True, "cat is installed"),
        ("bin/listen {}", True, "each workspace's directory"),
        ("no-such-listener {}", False, "was not found"),
        ("cat '", False, "cannot be read"),
    ],
)
def test_doctor_says_what_would_transcribe(home, monkeypatch, command, ok, words):
    monkeypatch.setattr(extra, "is_installed", lambda: False)

    finding = check_voice(home, Settings(transcribe_command=command))

    assert finding.ok == ok and words in finding.text
