"""A message that is written where no workspace is waits until the user says where it goes."""

from tests.support.cluster import wait_for


def test_unrouted_messages_survive_a_restart_and_go_in_order_to_the_chosen_workspace(cluster, leader, api):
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


def test_unrouted_messages_in_a_topic_that_was_deleted_can_still_be_sent(cluster, api):
    topic = cluster.user.create_topic("Oops")
    cluster.reply_to(cluster.say_in(topic, "rescue me"))
    cluster.user.delete_topic(topic)

    cluster.user.tap(api.ask("/use"), "Send to A api")
    api.hears("echo: rescue me")
