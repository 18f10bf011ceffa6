"""The reconciler keeps Telegram's topics in step with the bindings, and respects changes made by hand."""

from tests.simulator.client import Api
from tests.support.cluster import SCRIPTED, wait_for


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
    cluster.say_in(topic, "/name  Платежи\n💳 支付 ")
    wait_for(lambda: cluster.topic_names() == ["Платежи 💳 支付"])
    cluster.user.rename_topic(topic, "By hand")
    wait_for(lambda: api.status["title"] == "By hand")

    leader.stop()
    cluster.lead()
    cluster.reply_to(cluster.say_in(topic, "hi"))
    assert (cluster.topic_names(), cluster.status()["phase"]) == (["By hand"], "stable")
    cluster.say_in(topic, "/name")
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
        cluster.say_in(topic, command)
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


def test_a_topic_deleted_under_an_idle_follower_is_made_anew_with_its_open_approval(cluster):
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


def test_an_orphan_topic_from_a_creation_that_was_tried_twice_is_removed_once_it_is_old_enough(
    cluster, leader
):
    cluster.sim.fail("502", "createForumTopic")
    api = cluster.follow("api")
    own = api.topic
    late = {"chat_id": cluster.chat_id, "name": "api"}  # The first try, carried out after all.
    Api(cluster.sim)("createForumTopic", **late)
    Api(cluster.sim)("createForumTopic", chat_id=cluster.chat_id, name="another program's")
    wait_for(lambda: cluster.status()["phase"] == "cleanup required")
    assert len(cluster.topic_names()) == 3

    cluster.age_topics()
    wait_for(lambda: cluster.status()["phase"] == "stable")
    assert (cluster.topic_names(), api.topic) == (["api", "another program's"], own)


def test_a_creation_that_expired_is_undone(cluster):
    cluster.use_group(bot_admin=False)
    cluster.lead()
    api = cluster.workspace("api").start(topic=False)
    cluster.has_problem("Make the bot an admin")
    assert cluster.status()["phase"] == "provisioning"
    api.process.stop()

    cluster.age_topics()
    wait_for(lambda: cluster.status()["workspaces"] == [])
