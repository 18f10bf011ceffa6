"""Making another topic a workspace's own, and what becomes of the old one."""

import pytest

from tests.support.cluster import SCRIPTED, wait_for


def texts_in(cluster, topic):
    return [
        message.text for message in cluster.sim.messages(topic.chat_id, topic.thread_id) if message.from_bot
    ]


@pytest.mark.parametrize("in_group", [False, True], ids=["private chat", "forum"])
def test_a_rebind_keeps_slot_and_session_and_then_offers_to_delete_the_old_topic(cluster, in_group):
    if in_group:
        cluster.use_group()
    cluster.lead()
    agent = cluster.follow("api", "--acp", SCRIPTED)
    agent.ask("one")
    old, new = agent.topic, cluster.user.create_topic("Mine", cluster.chat_id)
    agent.process.kill()
    prompt = cluster.say_in(new, "remember")
    cluster.user.tap(cluster.reply_to(prompt), "Move A api here")
    wait_for(lambda: cluster.topic_names() == ["(old) api", "api"])
    wait_for(lambda: "has moved to another topic" in texts_in(cluster, old)[-1])
    agent.hears("is offline")
    assert not agent.saying("Delete the old topic"), "no follower has acknowledged it yet"

    agent.start()
    assert agent.hears("earlier: one;").reply_to == prompt.message_id
    assert (agent.status["slot"], agent.status["thread_id"]) == ("A", new.thread_id)
    offer = agent.hears("Delete the old topic “(old) api”")
    if in_group:
        cluster.age_topics()
        wait_for(lambda: cluster.sim.topics(cluster.chat_id)[0].closed)
    cluster.user.tap(offer, "Delete it")
    wait_for(lambda: [topic.thread_id for topic in cluster.sim.topics(cluster.chat_id)] == [new.thread_id])
    assert [call.params["message_thread_id"] for call in cluster.sim.calls("deleteForumTopic")] == [
        old.thread_id
    ]


def test_an_old_topic_that_is_bound_again_is_not_deleted_by_a_late_tap(cluster, api):
    old, new = api.topic, cluster.user.create_topic("Mine")
    cluster.user.tap(cluster.reply_to(cluster.say_in(new, "one")), "Move A api here")
    wait_for(lambda: api.topic.thread_id == new.thread_id)
    offer = api.hears("Delete the old topic")
    cluster.user.tap(cluster.reply_to(cluster.say_in(old, "two")), "Move A api here")
    wait_for(lambda: "echo: two" in texts_in(cluster, old))
    wait_for(lambda: cluster.topic_names() == ["api", "(old) api"])

    tap = cluster.user.tap(offer, "Delete it")
    assert "in use again" in wait_for(lambda: tap.answer)
    assert cluster.sim.calls("deleteForumTopic") == []


def test_a_refused_deletion_of_an_old_topic_is_reported_and_offered_again(cluster, api):
    new = cluster.user.create_topic("Mine")
    cluster.user.tap(cluster.reply_to(cluster.say_in(new, "one")), "Move A api here")
    cluster.sim.fail("429", "deleteForumTopic")
    cluster.user.tap(api.hears("Delete the old topic"), "Delete it")

    cluster.user.tap(api.hears("did not work"), "Delete it")
    wait_for(lambda: len(cluster.topic_names()) == 1)
