"""A usage limit pauses each real agent's workspace, and its turn and queue go on afterwards."""

import time

import pytest

from tests.external import model_errors
from tests.external.stub_model import Run, Say
from tests.external.test_steering import allow, request_in
from tests.support.cluster import wait_for

pytestmark = [pytest.mark.external, pytest.mark.timeout(240)]


def test_four_prompts_meet_a_limit(cluster, leader, model, real_agent):
    resets_at = time.time() + 3 * 3600
    model.on("migrate", Run("touch half"), model_errors.usage_limit(real_agent, resets_at))
    model.on("cut short", Say("The migration is finished."))
    for word in ("lint", "format", "commit"):
        model.on(f"then {word}", Say(f"Did {word}."))
    api = cluster.follow("api", "--agent", real_agent)
    api.say("migrate")
    api.queue("then lint", "then format", "then commit")
    if real_agent != "pi":
        allow(cluster, request_in(api, "touch half"))

    failure = api.hears("This turn failed.")
    assert "this turn is continued. Keeping 3 waiting prompts." in failure.text and "{" not in failure.text
    assert api.messages[-1] == failure and len(api.saying("failed")) == 1
    assert api.status["paused"]["reason"] == "usage_limit"
    assert api.status["paused"]["until"] == pytest.approx(resets_at, abs=120)

    leader.kill()
    cluster.lead()
    cluster.user.tap(failure, "Resume now")
    api.hears("Did commit.")
    answers = [message.text for message in api.messages if message.message_id > failure.message_id]
    assert answers == ["The migration is finished.", "Did lint.", "Did format.", "Did commit."]
    wait_for(lambda: not api.hears("Resumed at").buttons)


def test_it_resumes_by_itself_at_the_reset(cluster, leader, model, opencode):
    model.on("migrate", model_errors.usage_limit(opencode, time.time() + 3))
    api = cluster.follow("api", "--agent", opencode)
    assert "Rate limit reached" in cluster.refused("send", "api", "migrate", "--wait")
    model.on("migrate", Say("It is migrated."))

    api.hears("It is migrated.")
    assert len(api.saying("It resumes at")) == 1
