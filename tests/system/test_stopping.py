"""What a stop ends and what it spares, also where no process's environment can be read."""

import json

import pytest

from tests.support.cluster import SCRIPTED, is_running, query, wait_for

# It forks a worker on request. The worker's parent then exits, so only its session shows whose it is.
DEV_SERVER = """
until test -e fork; do sleep 0.02; done
(sleep 600 & echo $! > worker.new); mv worker.new worker
exec sleep 600
"""
# Its child is an orphan in its process group.
TOOL = "(sleep 600 & echo $! > orphan.new); mv orphan.new orphan; exec sleep 123456"
HANDLER = """
import subprocess

async def answer(turn):
    return str(subprocess.Popen(["sleep", "600"]).pid)
"""


@pytest.fixture
def hidden(cluster):
    cluster.env["TEST_HIDE_ENVIRONMENTS"] = "1"


def play(agent, name, *steps):
    (agent.path / name).write_text(json.dumps(steps))
    return agent.say(f"play {name}")


def pid_in(workspace, file):
    wait_for((workspace.path / file).exists)
    return int((workspace.path / file).read_text())


def stop(workspace):
    return workspace.say_and_hear("/stop", "Stopped").text


@pytest.mark.parametrize("hides", ["", "1"], ids=["readable", "hidden"])
def test_an_agent_that_obeys_loses_only_what_the_turn_started(cluster, leader, hides):
    cluster.env["TEST_HIDE_ENVIRONMENTS"] = hides
    agent = cluster.follow("api", "--acp", SCRIPTED)
    agent.reply_to(play(agent, "serve", ["spawn", "server", ["sh", "-c", DEV_SERVER]], ["say", "Up."]))
    agent_pid = json.loads(agent.ask("about").text)["pid"]
    play(agent, "work", ["spawn", "tool", ["sh", "-c", TOOL]], ["write", "fork", ""], ["listen"])
    server, worker, tool, orphan = (pid_in(agent, file) for file in ("server", "worker", "tool", "orphan"))

    stopped = stop(agent)
    assert "Killed: " in stopped and "sleep" in stopped and "123456" not in stopped
    assert [is_running(pid) for pid in (server, worker, tool, orphan)] == [True, True, False, False]
    assert json.loads(agent.ask("about").text)["pid"] == agent_pid

    assert agent.process.stop() == 0
    assert not any(map(is_running, (agent_pid, server, worker)))


def test_a_stop_before_the_agent_has_the_prompt_ends_only_the_transcription(cluster, leader):
    cluster.configure(transcribe_command="sh -c 'echo $$ > pid.new; mv pid.new pid; exec sleep 600'")
    agent = cluster.follow("api", "--acp", SCRIPTED)
    agent.reply_to(play(agent, "serve", ["spawn", "server", ["sleep", "600"]], ["say", "Up."]))
    cluster.user.send_voice(b"never mind", thread_id=agent.topic.thread_id)
    transcriber = pid_in(agent, "pid")

    assert "Killed" not in stop(agent)
    assert is_running(pid_in(agent, "server")) and not is_running(transcriber)


def test_a_stopped_command_keeps_its_output_and_leaves_nothing(cluster, hidden, leader):
    api = cluster.follow("api", "--exec", "sh")
    left = int(api.ask("sleep 600 > /dev/null 2>&1 & echo $!").text)
    api.say("echo so far; (sleep 600 & echo $! > pid.new); mv pid.new pid; exec sleep 600")
    orphan = pid_in(api, "pid")

    assert "sleep" in stop(api) and api.saying("so far")
    assert not is_running(left) and not is_running(orphan)
    assert api.ask("echo next").text == "next"


def test_a_handler_s_child_ends_with_its_follower(cluster, hidden, leader):
    (cluster.workspace("api").path / "bot.py").write_text(HANDLER)
    api = cluster.follow("api", "--handler", "bot:answer")
    child = int(api.ask("go").text)

    assert api.process.stop() == 0
    assert not is_running(child)


def test_after_a_crash_the_leader_ends_the_processes_on_record(cluster, hidden, leader):
    agent = cluster.follow("api", "--acp", SCRIPTED)
    agent.say("tools")
    wait_for((agent.path / "pids.json").exists)
    pids = json.loads((agent.path / "pids.json").read_text())
    recorded = f"SELECT count(*) FROM memory WHERE value LIKE '%\"pid\":{pids[0]},%'"
    wait_for(lambda: query(agent.journal, recorded))
    agent.process.kill()

    agent.hears("interrupted")
    assert not any(map(is_running, pids))
