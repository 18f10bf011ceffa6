"""An idle agent's process ends, and its session goes on with the next prompt."""

import json
import os

import psutil
import pytest

from tests.support.cluster import SCRIPTED, is_running, wait_for
from tests.support.machine import opened, set_up, start_up


@pytest.fixture
def api(cluster, leader):
    """It is not started yet."""
    cluster.configure(sleep_after=0.3)
    api = cluster.workspace("api", "--acp", SCRIPTED)
    (api.path / "resumable").touch()
    return api


def about(workspace):
    return json.loads(workspace.ask("about").text)


def processes(workspace):
    return psutil.Process(workspace.process.pid).children(recursive=True)


def test_it_wakes_in_its_session_with_its_settings(cluster, api):
    api.start().ask("first")
    for command, value in (("/model", "large"), ("/effort", "high"), ("/mode", "read-only")):
        api.say_and_hear(f"{command} {value}", value.title() if command != "/mode" else value)
    before = about(api)
    api.has_status(asleep=True, state="idle", online=True)
    [session] = api.path.glob("*.session")
    assert not is_running(before["pid"]) and processes(api) == []
    assert api.status["session"] == session.stem

    api.hold()
    api.has_status(asleep=False, session=session.stem)
    api.release()
    after = about(api)
    assert (after["model"], after["effort"], after["mode"]) == ("large", "high", "read-only")
    assert api.ask("remember").text == "earlier: first;about;hold;about;"

    api.has_status(asleep=True)
    api.say_and_hear("/new", "New session")
    api.has_status(asleep=True, session=None)


def test_a_background_job_keeps_it_awake(api):
    (api.path / "job.json").write_text(json.dumps([["spawn", "job", ["sleep", "600"]], ["say", "Serving"]]))
    api.start().say_and_hear("play job.json", "Serving")
    job = int((api.path / "job").read_text())
    api.process.wait_for_log("Staying awake for a background job (sleep)")
    api.has_status(asleep=False)
    assert is_running(job)

    os.kill(job, 15)
    api.has_status(asleep=True)


def test_an_agent_that_could_not_open_a_session_is_no_job(api):
    (api.path / "logged-out").touch()
    api.start().say_and_hear("/model", "Sign in")

    api.has_status(asleep=True)
    wait_for(lambda: not processes(api))


def test_archiving_puts_it_to_sleep_at_once_unless_it_cannot_resume(cluster, leader):
    forgetful, api = (cluster.workspace(name, "--acp", SCRIPTED) for name in ("forgetful", "api"))
    (forgetful.path / "no-load").touch()
    pids = [about(each.start())["pid"] for each in (forgetful, api)]
    for each in (forgetful, api):
        cluster.ok("workspace", "archive", each.name)

    api.has_status(asleep=True)
    assert list(map(is_running, pids)) == [True, False] and not forgetful.status["asleep"]


def test_a_session_with_no_turn_is_replaced_without_a_word(api):
    api.start().say_and_hear("/model large", "Large")
    api.has_status(asleep=True)
    next(api.path.glob("*.session")).unlink()  # Most agents save a session only with its first turn.

    assert about(api)["model"] == "large" and not api.saying("new session")


def test_an_opened_workspace_that_runs_a_command_gives_up_its_follower(cluster):
    cluster.configure(sleep_after=0.3)
    project = f'[[projects]]\npath = "{cluster.root}/code/api"\nexec = "cat"'
    env = set_up(cluster, "api", agents=(), config=project)
    start_up(cluster, env)
    cluster.ok("workspace", "open", str(cluster.root / "code/api"), **env)
    api = opened(cluster, "api")

    api.has_status(asleep=True, pid=None)
    assert api.ask("hello").text == "hello"


@pytest.mark.long
def test_a_setting_that_wakes_it_outlives_a_stop(cluster):
    env = set_up(cluster, "api", config="sleep_after = 0.3")
    up = start_up(cluster, env)
    cluster.ok("workspace", "open", "code/api")
    api = opened(cluster, "api")
    api.has_status(asleep=True, pid=None)
    wait_for(lambda: len(cluster.descendants()) == 2)

    up.pause()  # So it is the leader's recovery that reads these, as it may while a follower starts.
    api.say("/mode read-only")
    api.say("a mistake")
    api.say_and_hear("/stop", "Skipped")
    up.resume()

    api.say_and_hear("about", '"mode": "read-only"')
    assert api.started == ["about"]
