"""A topic is given up only when two kinds of check agree, and no check keeps showing in the chat."""

import pytest

from tests.support.cluster import query, wait_for

either_chat = pytest.mark.parametrize("in_group", [False, True], ids=["private chat", "forum"])


def notices(cluster):
    return [message.text for message in cluster.outside_topics() if "refuses messages" in message.text]


def name_checks(cluster):
    return cluster.sim.calls("editForumTopic")


def test_topics_that_telegram_cannot_find_for_a_while_are_kept_and_their_answers_follow(cluster, leader, api):
    web = cluster.follow("web")
    wait_for(cluster.has_sent_all)
    topics = cluster.sim.topics(cluster.chat_id)
    outage = cluster.sim.fail("no_thread", times=None)
    api.say("one"), web.say("two")

    wait_for(lambda: notices(cluster) or len(cluster.topic_names()) > 2)
    assert cluster.sim.topics(cluster.chat_id) == topics
    cluster.has_problem("message thread not found")
    wait_for(lambda: not query(cluster.home.store, "SELECT count(*) FROM outbox WHERE lane LIKE '%:'"))
    leader.stop()
    hits = outage.hits
    cluster.lead()
    wait_for(lambda: outage.hits >= hits + 3)
    outage.clear()

    api.hears("echo: one"), web.hears("echo: two")
    assert (api.answers, web.answers) == (["echo: one"], ["echo: two"])
    assert cluster.sim.topics(cluster.chat_id) == topics and len(notices(cluster)) == 1
    wait_for(lambda: cluster.status()["problems"] == [])


def test_no_more_topics_are_made_while_a_fresh_one_fails_too(cluster, api):
    api.hold()
    cluster.user.delete_topic(api.topic)
    cluster.sim.fail("no_thread", times=None)
    cluster.sim.fail("400", "editForumTopic", times=None, reason="TOPIC_ID_INVALID")
    api.release()

    wait_for(lambda: notices(cluster) or len(cluster.topic_names()) > 1)
    [fresh] = cluster.sim.topics(cluster.chat_id)
    cluster.sim.clear_faults()
    api.say("after")
    api.hears("echo: after")
    assert (api.topic, api.answers) == (fresh, ["echo: hold", "echo: after"])


@either_chat
def test_deleted_topics_are_all_replaced_with_probing_off(cluster, in_group):
    if in_group:
        cluster.use_group()
    cluster.configure(topic_check=0)
    cluster.lead()
    workspaces = [cluster.follow("api"), cluster.follow("web")]
    for workspace in workspaces:
        workspace.hold()
        cluster.user.delete_topic(workspace.topic)
    for workspace in workspaces:
        workspace.release()

    for workspace in workspaces:
        workspace.hears("echo: hold")
    assert sorted(cluster.topic_names()) == ["api", "web"] and notices(cluster) == []


@either_chat
def test_a_probe_that_shows_is_the_last_and_a_deleted_topic_is_still_replaced(cluster, in_group):
    if in_group:
        cluster.use_group()
    cluster.sim.set_same_name_notices(True)
    cluster.configure(topic_check=0.01)
    leader = cluster.lead()
    api = cluster.follow("api")
    cluster.age_topics()
    wait_for(lambda: len(name_checks(cluster)) > 1 or "no longer probed" in leader.log)
    leader.stop()
    cluster.lead()

    api.hold()
    cluster.user.delete_topic(api.topic)
    api.release()
    api.hears("echo: hold")
    assert len(name_checks(cluster)) == 1

    wait_for(cluster.has_sent_all)
    api.process.stop()
    cluster.sim.fail("lost_reply", "deleteForumTopic")
    assert cluster.confirm(cluster.review()) == {"deleted": ["api"]}
    assert len(name_checks(cluster)) == 1


def test_a_probe_alone_unbinds_no_topic(cluster):
    cluster.configure(topic_check=0.01)
    cluster.lead()
    api = cluster.follow("api")
    topic = api.topic
    wrong = cluster.sim.fail("400", "editForumTopic", times=None, reason="TOPIC_ID_INVALID")
    cluster.age_topics()

    wait_for(lambda: wrong.hits >= 2 or len(cluster.topic_names()) > 1)
    assert cluster.sim.topics(cluster.chat_id) == [topic]


def test_a_probe_does_not_undo_a_rename_that_was_made_while_no_leader_ran(cluster, leader, api):
    leader.stop()
    cluster.age_topics()
    cluster.user.rename_topic(api.topic, "By hand")
    cluster.sim.fail("502", "getUpdates", times=2)
    cluster.lead()

    assert wait_for(lambda: name_checks(cluster))[0].params["name"] == "By hand"


def test_a_probe_that_waits_for_the_budget_holds_up_no_rename(cluster):
    cluster.configure(topic_check=0.01)
    cluster.lead()
    api = cluster.follow("api")
    flood = cluster.sim.fail("429", "editForumTopic", retry_after=600)
    cluster.age_topics()
    wait_for(lambda: flood.hits)

    for title in ("first", "second"):
        cluster.say_in(cluster.sim.topics(cluster.chat_id)[0], f"/name {title}")
        api.has_status(title=title)


def test_a_message_that_lands_outside_a_topic_that_exists_is_not_repeated(cluster, api):
    wait_for(cluster.has_sent_all)
    topic = api.topic
    cluster.sim.fail("stray", "sendMessage", when=lambda params: params["text"] == "echo: one")
    api.say("one"), api.say("two")

    wait_for(lambda: api.saying("echo: two") or len(cluster.topic_names()) > 1)
    assert (cluster.sim.topics(cluster.chat_id), api.answers) == ([topic], ["echo: two"])
    assert [message.text for message in cluster.outside_topics()] == ["echo: one"]


def test_a_deletion_is_not_taken_as_done_because_the_thread_is_not_found(cluster, leader):
    cluster.follow_and_stop("api")
    for method in ("deleteForumTopic", "editForumTopic"):
        cluster.sim.fail("400", method, times=None, reason="message thread not found")

    assert cluster.confirm(cluster.review()) == {"unknown": ["api"]}
