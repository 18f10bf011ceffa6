"""Settling, snoozing and archiving a workspace, and what blocks or ends each."""

import json

from tests.support.cluster import SCRIPTED, query, wait_for


def state(workspace):
    return workspace.status["state"]


def test_settling_waits_for_work_and_a_prompt_unsettles(cluster, api):
    prompt = api.hold()
    assert "rule: turn-running" in cluster.refused("workspace", "settle", "api")
    api.release()
    api.reply_to(prompt)

    assert cluster.ok("workspace", "settle", "A") == "Settled api.\n"
    first = api.status
    assert api.ask("/settle").text == "Settled api."
    assert (first["state"], first["settled_at"]) == ("settled", api.status["settled_at"])
    api.ask("more")
    assert state(api) == "idle"


def test_an_approval_blocks_settling_until_it_goes_stale_with_its_agent(cluster, leader):
    api = cluster.follow("api", "--acp", SCRIPTED)
    api.ask("ask")
    assert state(api) == "needs you"
    assert "Answer it first" in api.ask("/settle").text
    assert "rule: request-open" in cluster.refused("workspace", "snooze", "api", "2h")

    api.process.kill()
    api.hears("interrupted")
    cluster.ok("workspace", "settle", "api")


def test_a_prompt_that_nobody_picks_up_stops_blocking_and_is_kept(cluster, api):
    api.process.stop()
    prompt = api.say("later")
    wait_for(lambda: api.status["waiting"])
    assert "rule: prompt-waiting" in cluster.refused("workspace", "settle", "api")
    record = json.loads(query(cluster.home.store, "SELECT body FROM workspaces")) | {"unclaimed_since": 1.0}
    query(cluster.home.store, "UPDATE workspaces SET body = ?", json.dumps(record))

    cluster.ok("workspace", "settle", "api")
    assert api.start().reply_to(prompt).text == "echo: later"
    assert state(api) == "idle"


def test_an_archived_workspace_keeps_its_prompts_across_restarts(cluster, leader, api):
    cluster.ok("workspace", "archive", "api")
    assert "rule: already-archived" in cluster.refused("workspace", "archive", "api")
    assert "rule: archived" in cluster.refused("workspace", "settle", "api")
    offer = api.ask("one")
    api.ask("two")
    api.process.kill()
    leader.kill()
    cluster.lead()
    api.start()
    assert (api.started, api.status["waiting"], api.status["archived"]) == ([], 2, True)

    assert cluster.tap(offer, "Unarchive") == "Unarchived api."
    wait_for(lambda: api.answers == ["echo: one", "echo: two"])
    assert cluster.tap(offer, "Unarchive") == "api is not archived."


def test_a_snooze_silences_answers_but_not_a_failure(cluster, api):
    first = api.hold()
    api.queue("nap 600", "raise no")  # The nap keeps the failure, which ends a snooze, from coming early.
    assert "rule: time-past" in cluster.refused("workspace", "snooze", "api", "2001-01-01")
    assert "Write 2h" in cluster.refused("workspace", "snooze", "api", "soon", status=2)
    assert "Snoozed api until" in api.ask("/snooze 2h").text
    assert state(api) == "snoozed"
    cluster.ok("agent", "notify", "psst", "--workspace", "api")
    assert api.hears("psst").silent
    api.release()

    assert api.reply_to(first).silent
    wait_for(lambda: api.started == ["hold", "nap 600"])
    api.has_status(waiting=1)
    api.say("/stop")
    assert not api.hears("This turn failed").silent
    assert (state(api), api.status["remark"]) == ("idle", "last turn failed")
