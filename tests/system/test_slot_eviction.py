"""When every slot is taken, an idle workspace is retired to make room, or the new one is refused."""

from tests.support.cluster import wait_for


def test_eviction_retires_the_longest_inactive_workspace_that_nothing_needs_and_only_when_full(cluster):
    cluster.configure(max_slots=3)
    cluster.lead()
    queued, young = cluster.follow_and_stop("queued"), cluster.follow("young")
    queued.say("kept")
    cluster.follow_and_stop("old")
    young.process.kill()
    assert cluster.count_deletions() == 0

    assert cluster.follow("first").ask("hi").text == "echo: hi"
    assert cluster.slots() == {"A": "queued", "B": "young", "C": "first"}
    cluster.follow("second")
    assert (cluster.topic_names(), cluster.status()["parked"]) == (["queued", "first", "second"], [])


def test_as_a_last_resort_a_dead_follower_s_prompts_are_parked_and_never_run_unasked(cluster):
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
    cluster.follow_and_stop("web"), cluster.follow_and_stop("docs")
    cluster.sim.fail("429", "deleteForumTopic")
    late = cluster.workspace("late").start(wait=False).process

    assert late.exit_status() == 1
    assert f"A api: its follower (pid {api.process.pid}) is online" in late.log
    assert "B web: it could not be retired" in late.log and "C docs:" in late.log
    assert (cluster.count_deletions(), cluster.status()["fences"], len(cluster.slots())) == (1, [], 3)


def test_eviction_unbinds_a_topic_that_the_user_made_but_never_deletes_it(cluster):
    cluster.configure(max_slots=1)
    cluster.lead()
    api, mine = cluster.follow("api"), cluster.user.create_topic("Mine")
    cluster.user.tap(cluster.reply_to(cluster.say_in(mine, "one")), "Move A api here")
    wait_for(lambda: api.topic.thread_id == mine.thread_id)
    api.hears("echo: one"), api.hears("Delete the old topic")
    wait_for(cluster.has_sent_all), api.process.stop()

    assert cluster.follow("web").status["slot"] == "A"
    assert cluster.sim.calls("deleteForumTopic") == []
    assert "held" in cluster.reply_to(cluster.say_in(mine, "anyone?")).text


def test_a_follower_past_the_last_slot_is_refused(cluster):
    cluster.configure(max_slots=1)
    cluster.lead()
    cluster.follow("api")
    late = cluster.workspace("web").start(wait=False).process

    assert late.exit_status() == 1
    assert "max_slots" in late.log
    assert len(cluster.status()["workspaces"]) == 1
