"""Real Claude starts a turn by itself when a background command ends."""

import time

import pytest

from tests.external.stub_model import Call, Say, Write
from topicbus_follower.runners.dialects.claude import Claude

pytestmark = [pytest.mark.external, pytest.mark.timeout(240)]

JOB = "touch started; until [ -e released ]; do sleep 0.1; done"


def test_its_request_reaches_the_user_and_its_signal_ends_the_turn(cluster, model, claude, leader):
    background = {"command": JOB, "description": "Run the tests", "run_in_background": True}
    model.on("run the tests", Call("Bash", background), Say("They are running."))
    model.on("<task-notification>", Write("fix.txt", "fixed\n"), Say("They failed, so I **fixed** it."))
    model.on("thanks", Say("You are welcome."))
    api = cluster.follow("api", "--agent", claude)
    cluster.user.tap(api.ask("run the tests"), "Yes")
    api.hears("They are running.")
    api.has_status(state="idle")

    api.release()
    approval = api.hears("+fixed")
    api.has_status(state="needs you")
    api.queue("thanks")
    assert not (api.path / "fix.txt").exists()

    cluster.user.tap(approval, "Yes")
    allowed_at = time.monotonic()
    following = api.hears("You are welcome.")
    assert time.monotonic() - allowed_at < Claude.quiet_s / 2, "silence ended the turn, not the signal"
    (answer,) = api.saying("They failed")
    assert answer.text == "They failed, so I fixed it."
    assert answer.message_id < following.message_id
    assert (api.path / "fix.txt").read_text() == "fixed\n"
    assert "started by itself" in cluster.ok("history", "api")
