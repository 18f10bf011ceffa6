"""A restart waits for real Claude's background job, and the next follower goes on with the session."""

import pytest

from tests.external.stub_model import Call, Say
from tests.support.cluster import is_running

pytestmark = [pytest.mark.external, pytest.mark.installed, pytest.mark.timeout(240)]

JOB = "until [ -e released ]; do sleep 0.1; done; touch finished"


def test_a_restart_waits_for_a_background_job_and_for_what_claude_makes_of_it(cluster, model, claude):
    background = {"command": JOB, "description": "Run the tests", "run_in_background": True}
    model.on("run the tests", Call("Bash", background), Say("They are running."))
    model.on("<task-notification>", Say("They passed."))
    model.on("how is it going", Say("Still running."))
    model.on("thanks", Say("You are welcome."))
    cluster.home.state.mkdir(exist_ok=True)
    cluster.home.config_file.write_text(f'[[workspaces]]\npath = "~/api"\nagent = "{claude}"\n')
    api = cluster.workspace("api")
    cluster.spawn("up")
    cluster.user.tap(api.ask("run the tests"), "Yes")
    api.hears("They are running.")
    old_pid = api.status["pid"]

    restart = cluster.spawn("restart")
    restart.wait_for_log("api: waiting for a background job")
    assert api.ask("how is it going").text == "Still running."
    assert api.status["pid"] == old_pid

    api.release()
    api.hears("They passed.")
    assert restart.exit_status() == 0 and (api.path / "finished").exists() and not is_running(old_pid)
    assert api.ask("thanks").text == "You are welcome."
    assert any("thanks" in (text := repr(request)) and "They passed." in text for request in model.requests)
