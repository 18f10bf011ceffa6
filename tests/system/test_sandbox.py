"""A follower's work with processes crosses the sandbox's pid namespace, and new workspaces inherit it."""

import contextlib
import json
import shutil

import psutil
import pytest

from tests.support.cluster import SCRIPTED, is_running, wait_for
from tests.support.machine import opened, set_up, start_up
from tests.support.racing import entrant_of
from tests.support.sandbox import need_sandbox


def play(api, name, *steps):
    (api.path / name).write_text(json.dumps(steps))
    return api.say(f"play {name}")


def sleeper(cluster, seconds):
    """Finds it from outside, since a pid that the agent writes is of its own namespace."""

    def find():
        for process in cluster.descendants():
            with contextlib.suppress(psutil.Error):
                if process.cmdline() == ["sleep", seconds]:
                    return process.pid
        return None

    return wait_for(find)


def test_a_stop_spares_earlier_jobs_and_a_kill_leaves_none(cluster, leader):
    need_sandbox()
    api = cluster.follow("api", "--acp", SCRIPTED, "--sandbox")
    # The job starts a worker during the next turn, which at once loses its parent.
    job = "until [ -e go ]; do sleep 0.05; done; (sleep 601 &); exec sleep 602"
    api.reply_to(play(api, "serve", ["spawn", "job", ["sh", "-c", job]], ["say", "Up."]))
    tool = "touch go; (sleep 603 &); ls ~/home > seen; exec sleep 604"
    play(api, "work", ["spawn", "tool", ["sh", "-c", tool]], ["listen"])
    pids = [sleeper(cluster, str(seconds)) for seconds in range(601, 605)]

    api.say("/stop")

    assert "Killed: sleep." in api.hears("Stopped").text
    assert [is_running(pid) for pid in pids] == [True, True, False, False]
    assert "bus.key" not in (api.path / "seen").read_text() and cluster.home.bus_key.exists()
    api.process.kill()
    wait_for(lambda: not any(map(is_running, pids)))
    assert "play serve;play work" in api.start().ask("remember").text


def test_a_job_keeps_the_agent_awake_and_it_then_sleeps(cluster, leader):
    need_sandbox()
    cluster.configure(sleep_after=0.3)
    api = cluster.follow("api", "--acp", SCRIPTED, "--sandbox")
    api.reply_to(play(api, "serve", ["spawn", "job", ["sleep", "605"]], ["say", "Up."]))

    api.process.wait_for_log("Staying awake for a background job (sleep)")
    psutil.Process(sleeper(cluster, "605")).terminate()

    api.has_status(asleep=True)
    cluster.user.send_document("notes.txt", b"notes", thread_id=api.topic.thread_id)
    wait_for(lambda: any("notes.txt" in prompt for prompt in api.started))
    path = str(next(api.path.glob(".topicbus/inbox/*/notes.txt")))
    play(api, "read", ["spawn", "copy", ["cp", path, "copied"]], ["say", "Read."])
    wait_for(lambda: (api.path / "copied").exists() and (api.path / "copied").read_text() == "notes")


@pytest.mark.long
def test_what_the_chat_opens_branches_or_races_has_its_project_s_sandbox(cluster):
    need_sandbox()
    project = f'[[projects]]\npath = "{cluster.root}/code"\nagent = "one"\nsandbox = true\nauto_allow = true'
    env = set_up(cluster, "api", config=project)
    (cluster.root / "bin/bwrap").symlink_to(shutil.which("bwrap"))
    (private := cluster.root / "private").write_text("secret")
    look = ["spawn", "job", ["sh", "-c", f"echo found $(cat {private}) > found"]]
    start_up(cluster, env)
    cluster.user.say("/open api")
    api = opened(cluster, "api")
    api.say("/branch idea")
    idea = opened(cluster, "api-idea", "code/api.worktrees/idea")
    play(idea, "look", look, ["wait", "found"])
    (api.path / "look").write_text((idea.path / "look").read_text())

    api.say("/race one one: play look")

    files = [idea.path / "found", entrant_of(cluster, "one.2").path / "found"]
    wait_for(lambda: all(file.exists() and file.read_text() for file in files))
    assert [file.read_text() for file in files] == ["found\n"] * 2
    api.say_and_hear("/status", "🔒 In a sandbox, with edits and commands allowed unasked")


def test_doctor_names_each_sandbox_that_it_tries(cluster):
    need_sandbox()
    table = f"[[projects]]\npath = '~/code/api'\nsandbox = true\nacp = {json.dumps(SCRIPTED)}"
    set_up(cluster, "api", agents=(), config=table)
    assert f"in the sandbox of {cluster.root}/code/api opens a session" in cluster.run("doctor").stdout
