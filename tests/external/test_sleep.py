"""Real Claude falls asleep, and wakes in its session. Sleep and a drain spare its background jobs."""

import contextlib
import os
import threading

import psutil
import pytest

from tests.external.stub_model import Call, Say
from tests.support.cluster import is_running, wait_for
from topicbus_shared.process.drain import DRAIN_SIGNAL, DRAINED_STATUS, waiting_for

pytestmark = [pytest.mark.external, pytest.mark.installed, pytest.mark.timeout(240)]

JOB = "echo $$ > job.new; mv job.new job; until [ -e released ]; do sleep 0.1; done; touch finished"


def recalls(*words):
    return lambda request: Say(f"I recall {[word for word in words if word in str(request.prompts)]}")


def start_job(cluster, model, api):
    background = {"command": JOB, "description": "Run the tests", "run_in_background": True}
    model.on("run the tests", Call("Bash", background), Say("They are running."))
    model.on("<task-notification>", Say("They passed."))
    cluster.user.tap(api.ask("run the tests"), "Yes")
    api.hears("They are running.")
    wait_for((api.path / "job").exists)
    return int((api.path / "job").read_text())


def engines(cluster):
    """The processes that write Claude's sessions."""
    found = []
    for process in cluster.descendants():
        with contextlib.suppress(psutil.Error):
            # A child that an engine has just forked has the same command line.
            if ["--input-format" in each.cmdline() for each in (process, process.parent())] == [True, False]:
                found.append(process)
    return [process for process in found if is_running(process.pid)]


@contextlib.contextmanager
def counting_engines(cluster):
    """Gives the set of how many were seen alive together."""
    counts, is_done = set(), threading.Event()

    def watch():
        while not is_done.wait(0.02):
            counts.add(len(engines(cluster)))

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield counts
    finally:
        is_done.set()
        thread.join()


def test_claude_stays_awake_for_its_job_and_reports_on_it(cluster, model, claude, leader):
    cluster.configure(sleep_after=0.2)
    api = cluster.follow("api", "--agent", claude)
    job = start_job(cluster, model, api)
    api.process.wait_for_log("Staying awake for a background job")
    assert is_running(job) and not api.status["asleep"]

    api.release()
    api.hears("They passed.")
    api.has_status(asleep=True)
    assert (api.path / "finished").exists() and not psutil.Process(api.process.pid).children()


def test_a_drain_waits_for_claudes_job_and_for_what_it_says_of_it(cluster, model, claude, leader):
    api = cluster.follow("api", "--agent", claude)
    start_job(cluster, model, api)
    os.kill(api.process.pid, DRAIN_SIGNAL)
    wait_for(lambda: "a background job" in waiting_for(cluster.home, api.process.pid))

    api.release()
    assert api.process.exit_status() == DRAINED_STATUS
    api.hears("They passed.")


def test_claude_loses_no_message_to_sleep_and_never_runs_twice(cluster, model, claude, leader):
    cluster.configure(sleep_after=1)
    api = cluster.follow("api", "--agent", claude)
    words = ("apple", "banana", "cherry")
    for word in words:
        model.on(word, recalls(*words))
    with counting_engines(cluster) as counts:
        api.say_and_hear("apple", "I recall ['apple']")
        api.has_status(asleep=True)
        session = api.status["session"]
        assert engines(cluster) == []

        api.say("banana")
        [engine] = wait_for(lambda: engines(cluster))
        [adapter] = psutil.Process(api.process.pid).children()
        api.hears("I recall ['apple', 'banana']")
        with contextlib.suppress(psutil.NoSuchProcess):
            engine.suspend()  # It then outlives its adapter by a second, and the next prompt comes in that.
        wait_for(lambda: not is_running(adapter.pid))
        api.say_and_hear("cherry", "I recall ['apple', 'banana', 'cherry']")

    assert counts == {0, 1}
    assert session and api.status["session"] == session
