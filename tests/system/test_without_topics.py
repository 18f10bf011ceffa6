"""A chat that has no topics, or that loses and regains them."""

import pytest

from tests.support.cluster import query, wait_for


@pytest.mark.long
def test_without_topics_answers_name_their_workspace_and_replies_and_use_pick_the_workspace(cluster):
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
    wait_for(lambda: "A · api\nhold\necho: hold" in [message.text for message in cluster.outside_topics()])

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
