"""Titles, changes made by hand, held messages, restore, and chats without topics."""

import pytest

from tests.simulator.client import Api
from tests.support.cluster import SCRIPTED, query, wait_for


def say_in(cluster, topic, text):
    return cluster.user.say(text, chat_id=topic.chat_id, thread_id=topic.thread_id)


def texts_in(cluster, topic):
    return [
        message.text for message in cluster.sim.messages(topic.chat_id, topic.thread_id) if message.from_bot
    ]


def test_titles_follow_the_style_and_tell_directories_apart(cluster):
    cluster.configure(title_style="title")
    leader = cluster.lead()
    cluster.workspace("my-api", directory="shop/my-api").start(topic=False)
    wait_for(lambda: cluster.topic_names() == ["My Api"])
    cluster.workspace("my-api", directory="blog/my-api").start(topic=False)
    wait_for(lambda: cluster.topic_names() == ["Shop My Api", "Blog My Api"])

    leader.stop()
    cluster.lead(TOPICBUS_TITLE_STYLE="letter")
    wait_for(lambda: cluster.topic_names() == ["A", "B"])


def test_a_chosen_title_is_kept_until_it_is_reset(cluster, leader, api):
    topic = api.topic
    say_in(cluster, topic, "/name  Платежи\n💳 支付 ")
    wait_for(lambda: cluster.topic_names() == ["Платежи 💳 支付"])
    cluster.user.rename_topic(topic, "By hand")
    wait_for(lambda: api.status["title"] == "By hand")

    leader.stop()
    cluster.lead()
    cluster.reply_to(say_in(cluster, topic, "hi"))
    assert (cluster.topic_names(), cluster.status()["phase"]) == (["By hand"], "stable")
    say_in(cluster, topic, "/name")
    wait_for(lambda: cluster.topic_names() == ["api"])


def test_a_rename_that_fails_shows_as_sync_required_and_is_retried(cluster, api):
    outage = cluster.sim.fail("502", "editForumTopic", times=None)
    api.say("/name later")
    cluster.has_problem("Cannot rename")
    assert cluster.status()["phase"] == "sync required"

    outage.clear()
    wait_for(lambda: cluster.topic_names() == ["later"] and cluster.status()["problems"] == [])


def let_the_reconciler_work(cluster, workspace):
    """Has it rename the topic and back, so that whatever else it means to do there has been done."""
    topic = workspace.topic
    for command, title in (("/name other", "other"), ("/name", workspace.name)):
        say_in(cluster, topic, command)
        wait_for(lambda title=title: cluster.topic_names() == [title])


def test_closing_and_reopening_by_hand_are_followed_and_not_fought(cluster):
    cluster.use_group()
    cluster.lead()
    api = cluster.follow("api")
    cluster.user.close_topic(api.topic)
    api.has_status(closed=True)
    let_the_reconciler_work(cluster, api)
    assert api.topic.closed
    cluster.user.reopen_topic(api.topic)

    api.has_status(closed=False)
    let_the_reconciler_work(cluster, api)
    assert cluster.sim.calls("reopenForumTopic") == cluster.sim.calls("closeForumTopic") == []


def test_a_topic_deleted_under_an_idle_follower_is_made_anew_with_its_open_request(cluster):
    cluster.configure(topic_check=0.5)
    cluster.lead()
    agent, away = cluster.follow("api", "--acp", SCRIPTED), cluster.follow("away")
    agent.ask("ask"), away.hears("slot"), away.process.stop()
    cluster.user.delete_topic(agent.topic), cluster.user.delete_topic(away.topic)
    cluster.age_topics()

    cluster.user.tap(agent.hears("Delete the build"), "Reject")
    agent.hears("chose n")
    wait_for(lambda: away.status["thread_id"] is None)
    assert cluster.topic_names() == ["api"], (
        "an offline workspace keeps its slot, and gets a topic on its return"
    )
    away.start().hears("slot B")


def test_a_twin_from_a_creation_that_was_tried_twice_is_removed_once_it_is_old_enough(cluster, leader):
    cluster.sim.fail("502", "createForumTopic")
    api = cluster.follow("api")
    home = api.topic
    late = {"chat_id": cluster.chat_id, "name": "api"}  # The first try, carried out after all.
    Api(cluster.sim)("createForumTopic", **late)
    Api(cluster.sim)("createForumTopic", chat_id=cluster.chat_id, name="another program's")
    wait_for(lambda: cluster.status()["phase"] == "cleanup required")
    assert len(cluster.topic_names()) == 3

    cluster.age_topics()
    wait_for(lambda: cluster.status()["phase"] == "stable")
    assert (cluster.topic_names(), api.topic) == (["api", "another program's"], home)


def test_a_creation_that_expired_is_undone(cluster):
    cluster.use_group(bot_admin=False)
    cluster.lead()
    api = cluster.workspace("api").start(topic=False)
    cluster.has_problem("Make the bot an admin")
    assert cluster.status()["phase"] == "provisioning"
    api.process.stop()

    cluster.age_topics()
    wait_for(lambda: cluster.status()["workspaces"] == [])


def test_held_messages_survive_a_restart_and_go_in_order_to_the_chosen_workspace(cluster, leader, api):
    web = cluster.follow("web")
    question = cluster.reply_to(cluster.user.say("one"))
    assert question.buttons == ["Send to A api", "Send to B web", "Cancel"]
    leader.stop()
    cluster.lead()
    later = cluster.reply_to(cluster.user.say("two"))
    assert "2 messages are held" in later.text and cluster.status()["held"] == 2

    cluster.user.tap(question, "Send to B web")
    again = cluster.user.tap(later, "Send to A api")
    web.hears("echo: two")
    assert "Already answered" in wait_for(lambda: again.answer)
    cluster.user.tap(cluster.reply_to(cluster.user.say("three")), "Cancel")
    cluster.user.say("four"), cluster.user.say("/use api")
    api.hears("echo: four")
    assert (api.started, web.started) == (["four"], ["one", "two"])
    wait_for(lambda: not any(message.buttons for message in cluster.outside_topics()))


@pytest.mark.parametrize("in_group", [False, True], ids=["private chat", "forum"])
def test_a_restore_keeps_slot_and_session_and_then_offers_to_delete_the_old_topic(cluster, in_group):
    if in_group:
        cluster.use_group()
    cluster.lead()
    agent = cluster.follow("api", "--acp", SCRIPTED)
    agent.ask("one")
    old, new = agent.topic, cluster.user.create_topic("Mine", cluster.chat_id)
    agent.process.kill()
    prompt = say_in(cluster, new, "remember")
    cluster.user.tap(cluster.reply_to(prompt), "Move A api here")
    wait_for(lambda: cluster.topic_names() == ["api", "api"])
    agent.hears("is offline")
    assert not agent.saying("Delete the old topic"), "no follower has acknowledged it yet"

    agent.start()
    assert agent.hears("earlier: one;").reply_to == prompt.message_id
    assert (agent.status["slot"], agent.status["thread_id"]) == ("A", new.thread_id)
    offer = agent.hears("Delete the old topic")
    if in_group:
        cluster.age_topics()
        wait_for(lambda: cluster.sim.topics(cluster.chat_id)[0].closed)
    cluster.user.tap(offer, "Delete it")
    wait_for(lambda: [topic.thread_id for topic in cluster.sim.topics(cluster.chat_id)] == [new.thread_id])
    assert [call.params["message_thread_id"] for call in cluster.sim.calls("deleteForumTopic")] == [
        old.thread_id
    ]


def test_an_old_topic_that_is_a_home_again_is_not_deleted_by_a_late_tap(cluster, api):
    old, new = api.topic, cluster.user.create_topic("Mine")
    cluster.user.tap(cluster.reply_to(say_in(cluster, new, "one")), "Move A api here")
    wait_for(lambda: api.topic.thread_id == new.thread_id)
    offer = api.hears("Delete the old topic")
    cluster.user.tap(cluster.reply_to(say_in(cluster, old, "two")), "Move A api here")
    wait_for(lambda: "echo: two" in texts_in(cluster, old))

    tap = cluster.user.tap(offer, "Delete it")
    assert "in use again" in wait_for(lambda: tap.answer)
    assert cluster.sim.calls("deleteForumTopic") == []


def test_rotation_unbinds_a_topic_that_the_user_made_but_never_deletes_it(cluster):
    cluster.configure(max_slots=1)
    cluster.lead()
    api, mine = cluster.follow("api"), cluster.user.create_topic("Mine")
    cluster.user.tap(cluster.reply_to(say_in(cluster, mine, "one")), "Move A api here")
    wait_for(lambda: api.topic.thread_id == mine.thread_id)
    api.hears("echo: one"), api.hears("Delete the old topic")
    wait_for(cluster.has_sent_all), api.process.stop()

    assert cluster.follow("web").status["slot"] == "A"
    assert cluster.sim.calls("deleteForumTopic") == []
    assert "held" in cluster.reply_to(say_in(cluster, mine, "anyone?")).text


@pytest.mark.long
def test_without_topics_answers_are_signed_and_replies_and_use_pick_the_workspace(cluster):
    cluster.sim.set_private_topics(False)
    cluster.lead()
    api = cluster.workspace("api").start(topic=False)
    first = cluster.reply_to(cluster.user.say("the only one"))
    assert first.text == "A · api\necho: the only one"
    web = cluster.workspace("web").start(topic=False)

    assert "held" in cluster.reply_to(cluster.user.say("which one?")).text
    cluster.reply_to(cluster.user.say("/use web"))
    assert cluster.reply_to(cluster.user.say("default")).text == "B · web\necho: default"
    assert cluster.reply_to(cluster.user.say("a reply", reply_to=first)).text == "A · api\necho: a reply"
    assert (api.started, web.started) == (["the only one", "a reply"], ["which one?", "default"])
    assert (cluster.status()["topics"], cluster.sim.calls("createForumTopic")) == (False, [])

    cluster.sim.set_private_topics(True)
    wait_for(lambda: sorted(cluster.topic_names()) == ["api", "web"])
    assert web.ask("hi").text == "echo: hi"


def test_without_topics_a_command_and_its_answer_belong_to_their_workspace(cluster):
    cluster.sim.set_private_topics(False)
    cluster.lead()
    api = cluster.workspace("api").start(topic=False)
    first = cluster.reply_to(cluster.user.say("one"))
    web = cluster.workspace("web").start(topic=False)
    cluster.reply_to(cluster.user.say("/use web"))

    listing = cluster.reply_to(command := cluster.user.say("/queue", reply_to=first))
    cluster.reply_to(cluster.user.say("two", reply_to=command))
    cluster.reply_to(cluster.user.say("three", reply_to=listing))
    assert (api.started, web.started) == (["one", "two", "three"], [])


@pytest.mark.long
def test_switching_topics_off_and_on_again_loses_neither_an_answer_nor_a_topic(cluster, api):
    topic = api.topic
    api.hold()
    cluster.sim.set_private_topics(False)
    api.release()
    wait_for(lambda: "A · api\necho: hold" in [message.text for message in cluster.outside_topics()])

    cluster.sim.set_private_topics(True)
    wait_for(lambda: "Topics are on" in cluster.outside_topics()[-1].text)
    assert (api.ask("hi").text, api.topic) == ("echo: hi", topic)


def test_a_group_that_is_no_forum_works_without_topics(cluster):
    cluster.use_group(forum=False)
    cluster.lead()
    cluster.workspace("api").start(topic=False)
    greeting = wait_for(
        lambda: [message for message in cluster.outside_topics() if "slot A" in message.text]
    )[0]

    prompt = cluster.user.say("hi", reply_to=greeting)
    wait_for(
        lambda: [
            m for m in cluster.outside_topics() if m.reply_to == prompt.message_id and "echo: hi" in m.text
        ]
    )
    assert query(cluster.home.store, "SELECT count(*) FROM held") == 0


def test_messages_held_in_a_topic_that_was_deleted_can_still_be_sent(cluster, api):
    topic = cluster.user.create_topic("Oops")
    cluster.reply_to(say_in(cluster, topic, "rescue me"))
    cluster.user.delete_topic(topic)

    cluster.user.tap(api.ask("/use"), "Send to A api")
    api.hears("echo: rescue me")


def test_a_refused_deletion_of_an_old_topic_is_reported_and_offered_again(cluster, api):
    new = cluster.user.create_topic("Mine")
    cluster.user.tap(cluster.reply_to(say_in(cluster, new, "one")), "Move A api here")
    cluster.sim.fail("429", "deleteForumTopic")
    cluster.user.tap(api.hears("Delete the old topic"), "Delete it")

    cluster.user.tap(api.hears("did not work"), "Delete it")
    wait_for(lambda: len(cluster.topic_names()) == 1)


def test_freeing_a_slot_with_topics_off_is_no_consent_to_delete_one_once_they_are_on(cluster, leader, api):
    leader.stop()
    cluster.sim.set_private_topics(False)
    leader = cluster.lead()
    question = cluster.reply_to(cluster.user.say("/disconnect"))
    leader.stop()
    cluster.sim.set_private_topics(True)
    cluster.lead()

    tap = cluster.user.tap(question, "Disconnect and free the slot")
    assert "Nothing was done" in wait_for(lambda: tap.answer)
    assert (cluster.status()["fences"], cluster.topic_names(), api.process.running) == ([], ["api"], True)
