"""A basic group becomes a supergroup, while `chat` still names its old id."""

import json

import pytest

from tests.support.cluster import SCRIPTED, wait_for


def bot_said(cluster, words):
    return wait_for(lambda: [message for message in cluster.outside_topics() if words in message.text])[0]


def follow(cluster, *runner, **options):
    api = cluster.workspace("api", *runner, **options).start(topic=False)
    bot_said(cluster, "slot A")
    wait_for(cluster.has_sent_all)
    return api


def chat_findings(cluster):
    findings = json.loads(cluster.run("doctor", "--json").stdout)["checks"]
    return {each["check"]: each["ok"] for each in findings}


@pytest.mark.long
def test_an_open_approval_and_the_dashboard_follow_and_so_do_a_standby_and_a_promoted_leader(cluster):
    cluster.use_basic_group()
    cluster.configure(dashboard="true")
    leader, standby = cluster.lead(), cluster.stand_by()
    api = follow(cluster, "--acp", SCRIPTED, promote=True)
    cluster.user.say("ask", chat_id=cluster.chat_id)
    bot_said(cluster, "Delete the build")

    cluster.upgrade_group()
    [request] = wait_for(lambda: api.saying("Delete the build"))
    cluster.user.tap(request, "Reject")
    api.hears("chose n")
    wait_for(lambda: [message for message in cluster.outside_topics() if message.pinned])
    assert (api.status["chat_id"], cluster.status()["problems"]) == (cluster.chat_id, [])

    for process in (leader, standby):
        process.stop()
        assert "echo: still here" in api.ask("still here").text
    assert cluster.topic_names() == ["api"]
    assert sum("supergroup" in message.text for message in cluster.outside_topics()) == 1
    findings = chat_findings(cluster)
    assert findings["chat"] and findings["topics"] and findings["group rights"]


@pytest.mark.long
def test_an_upgrade_with_no_leader_and_no_service_message_loses_no_prompt(cluster):
    cluster.use_basic_group()
    old = cluster.chat_id
    cluster.configure(chat="")
    cluster.home.config_file.parent.mkdir(exist_ok=True)
    cluster.home.config_file.write_text(f"chat = {old}  # The team\n")
    cluster.home.config_file.chmod(0o600)
    leader = cluster.lead()
    api = follow(cluster)
    leader.stop()

    cluster.user.say("before", chat_id=old)
    cluster.upgrade_group(announce=())
    cluster.user.say("after", chat_id=cluster.chat_id)
    findings = chat_findings(cluster)
    assert findings["topics"] and findings["group rights"]
    cluster.sim.fail("500", "sendChatAction")
    cluster.lead()

    wait_for(lambda: api.answers == ["echo: before", "echo: after"])
    assert cluster.home.config_file.read_text() == f"chat = {cluster.chat_id}  # The team\n"


def test_a_refusal_alone_brings_a_waiting_answer_to_a_supergroup_without_topics(cluster):
    cluster.use_basic_group()
    cluster.lead()
    api = follow(cluster)
    cluster.user.say("hold", chat_id=cluster.chat_id)
    wait_for(lambda: api.started)

    cluster.upgrade_group(forum=False, announce=())
    api.release()

    assert bot_said(cluster, "echo: hold").text == "A · api\nhold\necho: hold"
    assert not any("Topics are" in message.text for message in cluster.outside_topics())
