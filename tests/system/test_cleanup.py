"""A reviewed cleanup deletes a topic only under a fence, on evidence that nothing needs it."""

import pytest

from tests.support.cluster import CONTAINER, need_namespaces, query, wait_for


def test_a_review_lists_only_what_nothing_needs_and_confirming_twice_deletes_once(cluster, api):
    left, killed, needed = (
        cluster.follow_and_stop("left"),
        cluster.follow("killed"),
        cluster.follow_and_stop("needed"),
    )
    killed.ask("remember this")
    killed.process.kill()
    needed.say("run the tests")
    needed.hears("is offline")
    wait_for(cluster.has_sent_all)

    review = cluster.review()
    assert review["candidates"] == [{"name": "left", "slot": "B"}, {"name": "killed", "slot": "C"}]
    assert cluster.review()["id"] == review["id"] and cluster.count_deletions() == 0
    assert "Stays: D needed (1 prompt waiting)" in cluster.run("cleanup").stdout
    assert cluster.confirm(review) == cluster.confirm(review) == {"deleted": ["left", "killed"]}
    assert (cluster.topic_names(), cluster.count_deletions()) == (["api", "needed"], 2)
    assert "> remember this\n\necho: remember this" in cluster.run("history", "killed").stdout

    cluster.follow("new"), left.start()
    assert cluster.slots() == {"A": "api", "B": "new", "C": "left", "D": "needed"}
    assert left.ask("hi").text == "echo: hi"
    assert cluster.confirm(review) == {"deleted": ["left", "killed"]} and cluster.count_deletions() == 2


def test_what_changed_since_the_review_is_blocked(cluster, leader):
    back, visited, prompted = (cluster.follow_and_stop(name) for name in ("back", "visited", "prompted"))
    review = cluster.review()
    back.start()
    visited.start().process.stop()
    prompted.say("wait for me")

    assert cluster.confirm(review) == {"blocked": ["back", "visited", "prompted"]}
    assert cluster.count_deletions() == 0
    assert "no review nonsense" in cluster.run("cleanup", "--confirm", "nonsense").stderr


def test_a_follower_that_cannot_be_proved_dead_protects_its_topic(cluster, leader):
    need_namespaces()
    cluster.workspace("api").start(wrapper=CONTAINER).process.kill()

    wait_for(lambda: "cannot be proved dead" in cluster.review()["kept"][0]["reason"])
    assert cluster.review()["candidates"] == []


@pytest.mark.parametrize("newcomer", ["follower", "prompt"])
def test_a_returning_follower_or_a_prompt_withdraws_a_pending_deletion(cluster, leader, newcomer):
    api = cluster.follow_and_stop("api")
    review = cluster.review()
    # No permit is issued until updates are drained.
    outage = cluster.sim.fail("502", "getUpdates", times=None)
    confirming = cluster.spawn("cleanup", "--confirm", review["id"])
    assert [(f["slot"], f["phase"]) for f in wait_for(lambda: cluster.status()["fences"])] == [
        ("A", "fenced")
    ]
    wait_for(lambda: cluster.status()["phase"] == "cleanup required")

    api.start() if newcomer == "follower" else api.say("not so fast")
    outage.clear()
    assert confirming.exit_status() == 0 and "Blocked: A api" in confirming.log
    assert (cluster.count_deletions(), cluster.status()["fences"]) == (0, [])


def test_a_refused_deletion_keeps_the_binding_and_needs_a_new_review(cluster):
    cluster.use_group()
    cluster.lead()
    cluster.follow_and_stop("api")
    review = cluster.review()
    cluster.sim.set_bot_status(cluster.chat_id, "member")
    done = cluster.run("cleanup", "--confirm", review["id"])
    assert done.returncode == 1 and "not enough rights" in done.stdout
    assert (cluster.slots(), cluster.status()["fences"]) == ({"A": "api"}, [])

    cluster.sim.set_bot_status(cluster.chat_id, "administrator")
    assert cluster.confirm(review) == {"blocked": ["api"]}
    assert cluster.confirm(cluster.review()) == {"deleted": ["api"]}


def test_a_lost_reply_is_settled_by_a_probe_and_not_by_a_second_deletion(cluster, leader):
    cluster.follow_and_stop("api")
    cluster.sim.fail("lost_reply", "deleteForumTopic")

    assert cluster.confirm(cluster.review()) == {"deleted": ["api"]}
    assert cluster.count_deletions() == 1


@pytest.mark.parametrize("ending", ["--kept", "--gone", "probes"])
def test_an_unknown_outcome_holds_up_only_its_topic_until_it_is_settled(cluster, leader, api, ending):
    web = cluster.follow_and_stop("web")
    old, review = web.topic, cluster.review()
    cluster.sim.fail("502", "deleteForumTopic")
    if ending != "probes":  # Or one could settle it before the operator does.
        cluster.sim.fail("502", "editForumTopic", times=None)
    assert cluster.confirm(review) == cluster.confirm(review) == {"unknown": ["web"]}
    assert "B web, deletion-issued; its outcome is unknown" in cluster.run("status").stdout

    web.say("after the permit")
    web.start()
    assert api.ask("hi").text == "echo: hi"
    assert web.answers == []
    if ending == "probes":
        leader.stop()
        query(cluster.home.store, "UPDATE fences SET alive_at = alive_at - 61")
        cluster.lead()
    else:
        if ending == "--gone":
            cluster.user.delete_topic(old)
        assert cluster.run("cleanup", ending, "B").returncode == 0

    web.hears("echo: after the permit")
    assert (web.topic == old) == (ending != "--gone")
    assert (cluster.count_deletions(), cluster.slots()["B"], cluster.status()["fences"]) == (1, "web", [])
    assert cluster.run("cleanup", "--gone", "B").returncode == 1


def test_cleanup_from_the_chat_asks_and_reports_even_from_a_topic_that_goes(cluster, api):
    assert "api (its follower" in api.ask("/cleanup").text
    web = cluster.follow_and_stop("web")
    cluster.user.tap(web.ask("/cleanup"), "Cancel")
    web.hears("Cancelled")
    assert cluster.count_deletions() == 0

    cluster.user.tap(web.ask("/cleanup"), "Delete 1 topic")
    assert wait_for(cluster.outside_topics)[0].text == "Deleted: B web"
    assert cluster.topic_names() == ["api"]


def test_a_follower_that_is_back_but_has_not_reached_the_leader_protects_its_topic(cluster, leader):
    api = cluster.follow_and_stop("api")
    leader.stop()
    api.start(wait=False).process.wait_for_log("Waiting for a leader")
    api.process.pause()
    cluster.lead()

    review = cluster.review()
    assert review["candidates"] == [] and "is starting" in review["kept"][0]["reason"]
