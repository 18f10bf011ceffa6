"""Topics are deleted only on clear evidence: reviewed cleanup, rotation, and leaving."""

import pytest

from tests.support.cluster import CONTAINER, need_namespaces, query, wait_for


def gone(cluster, name, *flags):
    """A workspace whose follower has come and left."""
    workspace = cluster.follow(name, "--handler", "handlers:obey", *flags)
    wait_for(cluster.has_sent_all)
    workspace.process.stop()
    return workspace


def slots(cluster):
    return {each["slot"]: each["name"] for each in cluster.status()["workspaces"]}


def deletions(cluster):
    return len(cluster.sim.calls("deleteForumTopic"))


def test_a_review_lists_only_what_nothing_needs_and_confirming_twice_deletes_once(cluster, api):
    left, killed, needed = gone(cluster, "left"), cluster.follow("killed"), gone(cluster, "needed")
    killed.ask("remember this")
    killed.process.kill()
    needed.say("run the tests")
    needed.hears("is offline")
    wait_for(cluster.has_sent_all)

    review = cluster.review()
    assert review["candidates"] == [{"name": "left", "slot": "B"}, {"name": "killed", "slot": "C"}]
    assert cluster.review()["id"] == review["id"] and deletions(cluster) == 0
    assert "Stays: D needed (1 prompt waiting)" in cluster.run("cleanup").stdout
    assert cluster.confirm(review) == cluster.confirm(review) == {"deleted": ["left", "killed"]}
    assert (cluster.topic_names(), deletions(cluster)) == (["api", "needed"], 2)
    assert "> remember this\n\necho: remember this" in cluster.run("history", "killed").stdout

    cluster.follow("new"), left.start()
    assert slots(cluster) == {"A": "api", "B": "new", "C": "left", "D": "needed"}
    assert left.ask("hi").text == "echo: hi"
    assert cluster.confirm(review) == {"deleted": ["left", "killed"]} and deletions(cluster) == 2


def test_what_changed_since_the_review_is_blocked(cluster, leader):
    back, visited, prompted = (gone(cluster, name) for name in ("back", "visited", "prompted"))
    review = cluster.review()
    back.start()
    visited.start().process.stop()
    prompted.say("wait for me")

    assert cluster.confirm(review) == {"blocked": ["back", "visited", "prompted"]}
    assert deletions(cluster) == 0
    assert "no review nonsense" in cluster.run("cleanup", "--confirm", "nonsense").stderr


def test_an_owner_that_cannot_be_proved_dead_protects_its_topic(cluster, leader):
    need_namespaces()
    cluster.workspace("api").start(wrapper=CONTAINER).process.kill()

    wait_for(lambda: "cannot be proved dead" in cluster.review()["kept"][0]["reason"])
    assert cluster.review()["candidates"] == []


@pytest.mark.parametrize("newcomer", ["follower", "prompt"])
def test_a_new_owner_or_a_prompt_withdraws_a_pending_deletion(cluster, leader, newcomer):
    api = gone(cluster, "api")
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
    assert (deletions(cluster), cluster.status()["fences"]) == (0, [])


def test_a_refused_deletion_keeps_the_binding_and_needs_a_new_review(cluster):
    cluster.use_group()
    cluster.lead()
    gone(cluster, "api")
    review = cluster.review()
    cluster.sim.set_bot_status(cluster.chat_id, "member")
    done = cluster.run("cleanup", "--confirm", review["id"])
    assert done.returncode == 1 and "not enough rights" in done.stdout
    assert (slots(cluster), cluster.status()["fences"]) == ({"A": "api"}, [])

    cluster.sim.set_bot_status(cluster.chat_id, "administrator")
    assert cluster.confirm(review) == {"blocked": ["api"]}
    assert cluster.confirm(cluster.review()) == {"deleted": ["api"]}


def test_a_lost_reply_is_settled_by_a_probe_and_not_by_a_second_deletion(cluster, leader):
    gone(cluster, "api")
    cluster.sim.fail("lost_reply", "deleteForumTopic")

    assert cluster.confirm(cluster.review()) == {"deleted": ["api"]}
    assert deletions(cluster) == 1


@pytest.mark.parametrize("ending", ["--kept", "--gone", "probes"])
def test_an_unknown_outcome_holds_up_only_its_topic_until_it_is_settled(cluster, leader, api, ending):
    web = gone(cluster, "web")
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
    assert (deletions(cluster), slots(cluster)["B"], cluster.status()["fences"]) == (1, "web", [])
    assert cluster.run("cleanup", "--gone", "B").returncode == 1


def test_cleanup_from_the_chat_asks_and_reports_even_from_a_topic_that_goes(cluster, api):
    assert "api (its follower" in api.ask("/cleanup").text
    web = gone(cluster, "web")
    cluster.user.tap(web.ask("/cleanup"), "Cancel")
    web.hears("Cancelled")
    assert deletions(cluster) == 0

    cluster.user.tap(web.ask("/cleanup"), "Delete 1 topic")
    assert wait_for(cluster.outside_topics)[0].text == "Deleted: B web"
    assert cluster.topic_names() == ["api"]


def test_rotation_retires_the_longest_inactive_clear_binding_and_only_when_full(cluster):
    cluster.configure(max_slots=3)
    cluster.lead()
    queued, young = gone(cluster, "queued"), cluster.follow("young")
    queued.say("kept")
    gone(cluster, "old")
    young.process.kill()
    assert deletions(cluster) == 0

    assert cluster.follow("first").ask("hi").text == "echo: hi"
    assert slots(cluster) == {"A": "queued", "B": "young", "C": "first"}
    cluster.follow("second")
    assert (cluster.topic_names(), cluster.status()["parked"]) == (["queued", "first", "second"], [])


def test_as_a_last_resort_a_dead_owner_s_prompts_are_parked_and_never_run_unasked(cluster):
    cluster.configure(max_slots=1)
    cluster.lead()
    api = cluster.follow("api")
    api.hold()
    api.queue("admitted")
    api.process.kill()
    api.say("never sent")
    api.hears("interrupted"), api.hears("is offline")
    wait_for(cluster.has_sent_all)

    web = cluster.follow("web")
    assert "Parked its 2 waiting prompts" in wait_for(cluster.outside_topics)[0].text
    assert cluster.topic_names() == ["web"]
    assert "has no slot" in cluster.run("parked", "retry", "--all").stderr

    wait_for(cluster.has_sent_all), web.process.stop()
    api.start().ask("new")
    assert api.started == ["hold", "new"]
    cluster.run("parked", "retry", "--all")
    api.hears("echo: never sent")
    assert api.started == ["hold", "new", "admitted", "never sent"]


def test_when_no_slot_can_be_had_follow_says_why_for_each(cluster):
    cluster.configure(max_slots=3)
    cluster.lead()
    api = cluster.follow("api")
    gone(cluster, "web"), gone(cluster, "docs")
    cluster.sim.fail("429", "deleteForumTopic")
    late = cluster.workspace("late").start(wait=False).process

    assert late.exit_status() == 1
    assert f"A api: its follower (pid {api.process.pid}) is online" in late.log
    assert "B web: it could not be retired" in late.log and "C docs:" in late.log
    assert (deletions(cluster), cluster.status()["fences"], len(slots(cluster))) == (1, [], 3)


def test_on_exit_delete_removes_the_topic_even_through_a_promoted_leader(cluster):
    cluster.configure(exit_grace=4)
    api = cluster.follow("api", "--exec", "cat", "--on-exit", "delete", promote=True)
    api.ask("hi")
    api.process.stop()

    wait_for(lambda: slots(cluster) == {})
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
    assert (len(slots(cluster)), deletions(cluster)) == (3, 0)


def test_on_exit_close_closes_a_group_s_topic_and_a_return_reopens_it(cluster):
    cluster.use_group()
    cluster.configure(exit_grace=0)
    cluster.lead()
    api = gone(cluster, "api", "--on-exit", "close")
    wait_for(lambda: api.topic.closed and api.status["closed"])

    api.start()
    wait_for(lambda: not api.topic.closed)


def test_a_private_chat_cannot_close_topics_and_the_follower_says_so(cluster):
    cluster.configure(exit_grace=0)
    cluster.lead()
    api = gone(cluster, "api", "--on-exit", "close")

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


def test_a_follower_that_is_back_but_has_not_reached_the_leader_protects_its_topic(cluster, leader):
    api = gone(cluster, "api")
    leader.stop()
    api.start(wait=False).process.wait_for_log("Waiting for a leader")
    api.process.pause()
    cluster.lead()

    review = cluster.review()
    assert review["candidates"] == [] and "is starting" in review["kept"][0]["reason"]
