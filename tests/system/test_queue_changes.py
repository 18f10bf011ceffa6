"""Stopping a turn, and skipping, editing, moving ahead and clearing waiting prompts."""

import json
import shutil

import pytest

from tests.support.cluster import SCRIPTED, is_running, wait_for


def states(cluster):
    turns = json.loads(cluster.run("history", "api", "--json").stdout)["turns"]
    return {turn["prompt"]: turn["state"] for turn in turns}


@pytest.mark.parametrize("in_group", [False, True], ids=["private chat", "forum"])
def test_edits_and_reactions_change_what_waits_and_too_late_gets_a_notice(cluster, in_group):
    if in_group:
        cluster.use_group()
    cluster.lead()
    api = cluster.follow("api")
    running = api.hold()
    one, two, three, four = api.queue("one", "two", "three", "four")
    cluster.user.edit(one, "one, corrected")
    cluster.user.react(two, "👎")
    cluster.user.react(four, "👍"), cluster.user.react(three, "👍")
    cluster.user.edit(running, "too late")
    assert "already started" in api.reply_to(running).text
    assert "Moved ahead" in api.reply_to(three).text and "Skipped" in api.reply_to(two).text
    assert api.ask("/queue").text == "▶️ hold\n1. four\n2. three\n3. one, corrected"

    api.release()
    api.hears("echo: one, corrected")
    assert api.started == ["hold", "four", "three", "one, corrected"]
    assert states(cluster)["two"] == "skipped"


def test_a_stranger_s_reaction_changes_nothing(cluster):
    cluster.use_group()
    cluster.lead()
    api = cluster.follow("api")
    api.hold()
    cluster.sim.add_user("Stranger").react(*api.queue("one"), "👎")

    assert api.ask("/queue").text.endswith("1. one")
    api.release()
    api.hears("echo: one")


def test_the_queue_s_buttons_name_their_prompts_so_a_late_stop_hits_nothing_else(cluster, api):
    api.hold()
    api.queue("one", "nap 600", "three")
    listing = api.ask("/QUEUE")
    (
        cluster.user.tap(listing, "Skip 1"),
        cluster.user.tap(listing, "Move 3 ahead"),
        cluster.user.tap(listing, "Stop"),
    )
    wait_for(lambda: api.started == ["hold", "three", "nap 600"])

    api.hears("Stopped")
    late = cluster.user.tap(listing, "Stop")
    assert "Too late" in wait_for(lambda: late.answer)
    assert len(api.saying("Stopped")) == 1
    wait_for(lambda: api.status["waiting"] == 0)
    assert api.ask("/status").text.startswith("A · api: working\n")


def test_stop_ends_an_agent_that_ignores_it_and_all_its_tools_and_the_session_goes_on(cluster, leader):
    agent = cluster.follow("api", "--acp", SCRIPTED)
    assert agent.ask("/stop").text == "Nothing is running."
    stuck = agent.say("tools")
    wait_for((agent.path / "pids.json").exists)
    after = agent.say("remember")
    agent.say("/stop")

    assert "Stopped" in agent.reply_to(stuck).text
    assert not any(map(is_running, json.loads((agent.path / "pids.json").read_text())))
    assert agent.reply_to(after).text == "earlier: tools;"


def test_an_agent_that_obeys_keeps_what_it_had_said_and_its_approval_is_closed(cluster, leader):
    agent = cluster.follow("api", "--acp", SCRIPTED)
    agent.say("listen")
    wait_for((agent.path / "listening").exists)
    agent.say("/stop")
    agent.hears("Stopped")
    assert agent.saying("so far")

    agent.ask("ask")
    agent.say("/stop")
    assert agent.hears("No longer needed").buttons == []
    assert states(cluster) == {"listen": "stopped", "ask": "stopped"}


def test_stop_ends_a_command(cluster, leader):
    api = cluster.follow("api", "--exec", "sh")
    api.say("echo $$ > pid.new; mv pid.new pid; exec sleep 600")
    wait_for((api.path / "pid").exists)
    api.say("/stop")

    api.hears("Stopped")
    assert not is_running(int((api.path / "pid").read_text()))
    assert api.ask("echo next").text == "next"


def test_clear_drops_what_waits_with_one_notice_and_spares_the_running_turn(cluster, api):
    running = api.hold()
    api.queue(*map(str, range(600)))
    assert api.ask("/queue").text.endswith("9. 8\n… and 591 more")
    cluster.user.tap(api.ask("/clear"), "Drop")
    api.hears("Dropped 600 waiting prompts")

    api.release()
    api.reply_to(running), api.ask("after")
    assert api.started == ["hold", "after"]


@pytest.mark.parametrize("journal", ["kept", "wiped"])
def test_what_was_asked_of_an_offline_queue_holds_when_its_follower_returns(cluster, leader, api, journal):
    api.hold()
    api.queue("admitted")
    api.process.stop()
    api.say("cleared")
    question = api.ask("/clear")
    leader.stop()
    if journal == "wiped":
        shutil.rmtree(api.journal.parent)
    cluster.user.tap(question, "Drop")
    skipped, edited = api.say("skipped"), api.say("edited")
    cluster.user.react(skipped, "👎"), cluster.user.edit(edited, "edited, corrected")
    cluster.lead()
    wait_for(lambda: cluster.sim.pending_updates() == 0)

    api.start().hears("echo: edited, corrected")
    assert api.started == ["hold", "edited, corrected"]


def test_a_queue_that_no_follower_has_served_yet_is_changed_at_once_or_says_when(cluster, leader):
    api = cluster.workspace("api")
    cluster.ok("workspace", "create", "api")
    api.say("one"), api.say("two"), api.say("/clear")
    cluster.user.tap(api.hears("Drop 2 waiting prompts?"), "Drop")
    api.hears("Dropped 2 waiting prompts")
    skipped, edited = api.say("skipped"), api.say("edited")
    cluster.user.edit(edited, "edited, corrected"), cluster.user.react(skipped, "👎")
    api.hears("when this workspace is back online"), api.hears("Dropped 1 waiting prompt")

    api.start().hears("echo: edited, corrected")
    assert api.started == ["edited, corrected"] and len(api.saying("Dropped")) == 2


def test_an_edit_follows_a_prompt_that_is_unrouted_or_was_handed_off(cluster, api):
    web = cluster.follow("web")
    api.hold(), web.hold()
    [moved] = api.queue("moved")
    api.say("/move web")
    web.hears("came here")
    unrouted = cluster.user.say("unrouted")
    cluster.user.edit(moved, "moved, corrected"), cluster.user.edit(unrouted, "unrouted, corrected")
    cluster.user.say("/use web")
    web.hears("new text")

    web.release()
    web.hears("echo: unrouted, corrected")
    assert web.started == ["hold", "moved, corrected", "unrouted, corrected"]


def test_what_an_agent_that_ignores_a_stop_had_said_is_kept(cluster, leader):
    agent = cluster.follow("api", "--acp", SCRIPTED)
    agent.say("work")
    wait_for(lambda: agent.started)
    agent.say("/stop")

    agent.hears("Stopped")
    assert agent.saying("Looking closely")


def test_a_handler_that_is_asking_can_be_stopped(api):
    question = api.ask("choose a b")
    api.say("/stop")

    api.hears("Stopped")
    assert question.buttons == ["a", "b"] and api.ask("next").text == "echo: next"
    wait_for(lambda: api.hears("Which?").buttons == [])
