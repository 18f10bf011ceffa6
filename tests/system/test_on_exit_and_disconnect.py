"""What becomes of a topic when its follower leaves: `--on-exit` and /disconnect."""

import pytest

from tests.support.cluster import query, wait_for


def test_on_exit_delete_removes_the_topic_even_through_a_promoted_leader(cluster):
    cluster.configure(exit_grace=4)
    api = cluster.follow("api", "--exec", "cat", "--on-exit", "delete", promote=True)
    api.ask("hi")
    api.process.stop()

    wait_for(lambda: cluster.slots() == {})
    assert cluster.topic_names() == []


def test_a_return_within_the_grace_period_or_a_crash_or_a_prompt_keeps_the_topic(cluster):
    cluster.configure(exit_grace=999)
    cluster.lead()
    flags = ("--handler", "handlers:obey", "--on-exit", "delete")
    back, crashed, prompted = (cluster.follow(name, *flags) for name in ("back", "crashed", "prompted"))
    back.process.stop(), crashed.process.kill(), prompted.process.stop()
    back.start().process.kill()
    prompted.say("one more thing")
    wait_for(lambda: prompted.status["waiting"])
    query(cluster.home.store, "UPDATE bindings SET exit_due = exit_due - 999")

    prompted.hears("this topic stays: 1 prompt waiting")
    wait_for(lambda: cluster.status()["phase"] == "stable")
    assert (len(cluster.slots()), cluster.count_deletions()) == (3, 0)


def test_on_exit_close_closes_a_group_s_topic_and_a_return_reopens_it(cluster):
    cluster.use_group()
    cluster.configure(exit_grace=0)
    cluster.lead()
    api = cluster.follow_and_stop("api", "--on-exit", "close")
    wait_for(lambda: api.topic.closed and api.status["closed"])

    api.start()
    wait_for(lambda: not api.topic.closed)


def test_a_private_chat_cannot_close_topics_and_the_follower_says_so(cluster):
    cluster.configure(exit_grace=0)
    cluster.lead()
    api = cluster.follow_and_stop("api", "--on-exit", "close")

    wait_for(lambda: query(cluster.home.store, "SELECT on_exit IS NULL FROM bindings"))
    assert "cannot close topics" in api.process.log and cluster.sim.calls("closeForumTopic") == []


@pytest.mark.parametrize("button", ["Disconnect", "Disconnect and delete the topic"])
def test_disconnect_asks_first_and_then_stops_the_follower(cluster, api, button):
    stale = api.ask("/disconnect")
    api.process.stop()
    api.start()
    tap = cluster.user.tap(stale, button)
    assert "Nothing was done" in wait_for(lambda: tap.answer)
    api.hold()

    cluster.user.tap(api.ask("/disconnect"), button)
    assert api.process.exit_status() == 0
    wait_for(lambda: cluster.status()["phase"] == "stable")
    assert cluster.topic_names() == (["api"] if button == "Disconnect" else [])
    assert api.start().ask("back").text == "echo: back"


def test_an_exit_with_an_error_is_no_clean_exit(cluster, leader):
    api = cluster.follow("api", "--exec", "cat", "--on-exit", "delete")
    api.journal.unlink()

    assert api.process.exit_status() == 1
    assert query(cluster.home.store, "SELECT on_exit IS NULL FROM bindings")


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
