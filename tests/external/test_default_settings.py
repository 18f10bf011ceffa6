"""A real agent as a phone meets it: with pacing, previews and the dashboard, beside a chatty workspace."""

import json

import pytest

from tests.external.stub_model import Run, Say
from tests.external.test_presets import ALLOW_ONCE
from tests.support.cluster import wait_for

pytestmark = [pytest.mark.external, pytest.mark.timeout(240)]


@pytest.mark.parametrize("real_agent", ["claude", "opencode"], indirect=True)
def test_from_a_formatted_prompt_through_the_dashboard_to_its_trace(cluster, model, real_agent):
    cluster.configure(send_rate="", activity="", dashboard="")
    cluster.lead()
    api, chatty = cluster.follow("api", "--agent", real_agent), cluster.follow("chatty")
    command = "until test -e released; do sleep 0.1; done; touch dropped"
    model.on("drop staging ~~prod~~", Run(command), Say("**结论：**已删除"))
    chatty.say("chatter 300")
    struck = [{"type": "strikethrough", "offset": 13, "length": 4}]
    cluster.user.say("drop staging prod", thread_id=api.topic.thread_id, entities=struck)

    def in_general(words):
        return next((m for m in cluster.sim.messages(cluster.chat_id) if words in m.text), None)

    def request_in_topic():  # The preview names the command too, and may come before the request.
        return next((m for m in api.saying(command) if ALLOW_ONCE[real_agent] in m.buttons), None)

    request, dashboard = wait_for(request_in_topic), wait_for(lambda: in_general("2 needs you"))
    cluster.user.tap(dashboard, "A api …")
    card = wait_for(lambda: in_general(command))
    cluster.user.tap(card, ALLOW_ONCE[real_agent])
    preview = api.hears("⏳ Working")
    assert preview.silent and cluster.sim.draft(cluster.chat_id, api.topic.thread_id) is None
    api.release()

    answer = api.hears("结论：已删除")
    assert not answer.silent and answer.entities[0]["type"] == "bold" and (api.path / "dropped").exists()
    wait_for(lambda: not in_general(command).buttons and not any(m.buttons for m in api.messages))
    [turn] = json.loads(cluster.ok("history", "api", "--json"))["turns"]
    steps = [step["step"] for step in json.loads(cluster.ok("trace", turn["id"], "--json"))["steps"]]
    assert [step for step in steps if step != "send"] == [
        "update",
        "delivery",
        "start",
        "request",
        "verdict",
        "end",
    ]
    assert not request.silent and steps[-1] == "send"
