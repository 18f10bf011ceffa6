"""What a follower does with its agent's processes works across the sandbox's pid namespace."""

import contextlib
import json

import psutil

from tests.support.cluster import SCRIPTED, is_running, wait_for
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
