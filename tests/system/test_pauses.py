"""Pauses with real processes: across restarts, and from the terminal."""

import json
import os
import signal

from tests.support.cluster import HANDLER, query, wait_for


def test_with_on_interrupt_wait_nothing_starts_after_a_reboot(cluster):
    cluster.configure(on_interrupt="wait", activity="tools")
    leader = cluster.lead()
    api = cluster.follow("api", *HANDLER)
    api.hold()
    api.queue("next")
    leader.kill()
    api.process.kill()
    api.start(wait=False)
    # With the journal's lock taken, it is the follower that ends the turn, and not the leader's recovery.
    api.process.wait_for_log("Waiting for a leader")
    cluster.lead()

    api.hears("Paused until you resume")
    api.has_status(state="needs you", waiting=1, paused={"reason": "interrupted", "until": None})
    assert "paused by an interrupted turn" in cluster.run("send", "api", "last").stderr
    preview = api.hears("Waiting: this workspace is paused")
    assert list(preview.buttons) == ["Skip", "Resume"]
    assert api.started == ["hold"]

    assert cluster.ok("workspace", "resume", "api") == "Resumed api.\n"
    api.hears("echo: last")
    assert api.started == ["hold", "next", "last"]
    wait_for(lambda: list(api.hears("Resumed at").buttons) == ["Retry", "Continue"])


def test_with_on_interrupt_continue_the_turn_goes_on_first(cluster):
    cluster.configure(on_interrupt="continue")
    cluster.lead()
    api = cluster.follow("api", *HANDLER)
    api.hold()
    api.queue("next")
    api.process.kill()
    api.hears("Queued to continue")

    api.start().hears("echo: next")
    assert len(api.started) == 3 and api.started[1].startswith("Your last turn was cut short")


def test_a_stop_that_a_dead_follower_never_read_prevents_the_continuation(cluster):
    cluster.configure(on_interrupt="continue")
    cluster.lead()
    api = cluster.follow("api", *HANDLER)
    api.hold()
    api.has_status(state="working")
    os.kill(api.process.pid, signal.SIGSTOP)
    api.say("/stop")
    api.say_and_hear("/queue", "hold")  # The leader has handled the stop by now.
    api.process.kill()
    api.hears("Stopped.")

    api.start().ask("next")
    assert api.started == ["hold", "next"]


def test_a_missing_login_keeps_the_queue_until_the_user_writes_again(cluster, agent):
    (agent.path / "next-turn.json").write_text(
        json.dumps([["wait", "released"], ["fail", {"code": -32000, "message": "Please sign in"}]])
    )
    agent.say("one")
    wait_for(lambda: agent.started)
    agent.queue("two")
    agent.release()
    agent.hears("Paused until you resume or write again")
    assert query(agent.journal, "SELECT count(*) FROM queue WHERE NOT running") == 1

    agent.ask("three")
    assert agent.started == ["one", "two", "three"] and len(agent.saying("Please sign in")) == 1
