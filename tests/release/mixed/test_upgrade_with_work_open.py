"""Today's leader takes over from a released one in the middle of work, and then the follower is upgraded."""

import signal

import pytest

from tests.release.support.cluster import hold, release, started, wait_until


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_open_work_is_finished(cluster, commands, ending):
    cluster.command = commands["released"]
    old_leader = cluster.lead()
    old_events = cluster.watch_events()
    api, web = cluster.follow("api"), cluster.follow("web")
    approval = api.ask("choose colour")
    first, _ = api.say("one"), api.say("last")
    cluster.user.react(api.say("two"), "👍")
    old_events.wait_for_turn("two", "turn.hastened")
    hold(web)
    web.say("waits")
    lost = cluster.sim.fail("hang", "sendMessage", when=lambda params: "echo: hold" in params["text"])
    release(web)
    wait_until("an answer to hang on its way", lambda: lost.hits)
    old_events.process.kill()

    cluster.command = commands["current"]
    standby = cluster.spawn("leader")
    wait_until("the standby", lambda: standby.pid in cluster.json("status")["standbys"])
    old_leader.stop(ending)
    standby.wait_for_log("Polling as")

    web.hears("echo: waits")
    repeated, waited = web.saying("echo: ")
    assert repeated.text == "echo: hold\n\n(possible repeat)" and waited.text == "echo: waits"
    assert started(web) == ["hold", "waits"]

    # The old messages still steer their prompts, and the old approval still reaches its turn.
    cluster.user.edit(first, "one, edited")
    cluster.tap(approval, "Blue")
    api.hears("echo: last")
    assert api.saying("chose Blue")
    assert started(api) == ["choose colour", "two", "one, edited", "last"]

    # Today's follower goes on with the released one's journal.
    hold(api)
    api.say("after the upgrade")
    api.process.stop(ending)
    api.start().hears("echo: after the upgrade")
    assert started(api)[-2:] == ["hold", "after the upgrade"]


def test_released_processes_read_and_lead_with_a_store_that_today_s_leader_has_migrated(cluster, commands):
    cluster.command = commands["current"]
    leader = cluster.lead()
    cluster.command = commands["released"]
    api = cluster.follow("api")
    assert api.ask("one").text == "echo: one"
    assert [each["name"] for each in cluster.json("status")["workspaces"]] == ["api"]

    leader.stop()
    cluster.lead()
    assert api.ask("two").text == "echo: two"
