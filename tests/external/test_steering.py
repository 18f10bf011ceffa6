"""Steering each real agent, and rejecting its request by a reply."""

import pytest

from tests.external.stub_model import Run, Say, Write
from tests.external.test_stop import ALLOW_ONCE
from tests.support.cluster import wait_for

pytestmark = [pytest.mark.external, pytest.mark.timeout(240)]

JOB = "touch started; until [ -e released ]; do sleep 0.1; done"


def request_in(workspace, words):
    return wait_for(lambda: [m for m in workspace.saying(words) if len(m.buttons) > 1])[0]


def allow(cluster, request):
    cluster.user.tap(request, (ALLOW_ONCE & set(request.buttons)).pop())


def test_a_message_joins_the_turn_or_else_runs_next(cluster, leader, model, real_agent):
    model.on("run the job", Run(JOB), Say("The job is over."))
    model.on("use tabs", Say("Tabs it is."))
    model.on("thanks", Say("You are welcome."))
    api = cluster.follow("api", "--agent", real_agent)
    api.say("run the job")
    if real_agent != "pi":
        allow(cluster, request_in(api, "touch started"))
    wait_for((api.path / "started").exists)
    api.queue("thanks")

    api.say("/steer use tabs")
    joins = real_agent in ("claude", "codex", "opencode")
    api.hears("Sent to the running turn" if joins else "could not take your message")
    api.release()

    api.hears("You are welcome.")
    assert len(api.saying("Tabs it is.")) == 1 and bool(api.saying("Stopped")) != joins
    heard = " ".join(model.requests[-1].prompts)
    assert heard.count("use tabs") == 1 and heard.index("run the job") < heard.index("use tabs")


@pytest.mark.parametrize("real_agent", ["claude", "codex", "gemini", "opencode"], indirect=True)
def test_a_reply_rejects_a_request_and_the_model_gets_the_reason(cluster, leader, model, real_agent):
    model.on("make the file", Write("notes.txt", "one\n"), Say("I was refused."))
    model.on("put it in src/", Say("Into src it goes."))
    api = cluster.follow("api", "--agent", real_agent)
    api.say("make the file")
    request = request_in(api, "notes.txt")

    cluster.user.say("no, put it in src/", request.chat_id, request.thread_id, reply_to=request)
    api.hears("Into src it goes.")
    assert not (api.path / "notes.txt").exists()
    assert api.saying("🚫")
