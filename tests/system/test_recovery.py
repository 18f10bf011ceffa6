"""A follower dies, stops or comes back: no prompt is lost, and none runs twice unasked."""

import json
import signal

import pytest

from tests.support.cluster import CONTAINER, SCRIPTED, is_running, need_namespaces, query, wait_for


def start_tools(agent):
    agent.say("tools")
    wait_for((agent.path / "pids.json").exists)
    return json.loads((agent.path / "pids.json").read_text())


def test_killed_with_five_prompts_waiting_it_loses_none(cluster, api):
    cut = api.hold()
    waiting = [f"prompt {number}" for number in range(5)]
    api.queue(*waiting)
    api.process.kill()
    api.start()

    api.hears("echo: prompt 4")
    assert api.started == ["hold", *waiting]
    [notice] = api.saying("interrupted")
    assert (notice.reply_to, notice.buttons) == (cut.message_id, ["Retry", "Continue"])


@pytest.mark.parametrize("button", ["Retry", "Continue"])
def test_an_interrupted_turn_runs_again_only_when_asked_and_only_once(cluster, api, button):
    api.hold()
    api.process.kill()
    notice = api.hears("interrupted")  # From the leader, with no follower back yet.
    api.release()
    api.start().ask("next")
    assert api.started == ["hold", "next"]

    taps = [cluster.user.tap(notice, label) for label in (button, "Retry", "Continue")]
    api.ask("last")
    [again] = api.started[2:-1]
    assert (
        again == "hold"
        if button == "Retry"
        else again.startswith("Your last turn") and again.endswith("hold")
    )
    assert "Already" in wait_for(lambda: taps[2].answer)
    assert api.hears("Queued to").buttons == []


@pytest.mark.parametrize("resumable", [False, True], ids=["load", "resume"])
def test_the_session_is_resumed_and_its_history_is_not_posted(cluster, leader, resumable):
    agent = cluster.follow("api", "--acp", SCRIPTED)
    if resumable:
        (agent.path / "resumable").touch()
    agent.ask("one")
    agent.process.kill()

    assert agent.start().ask("remember").text == "earlier: one;"
    assert not agent.saying("REPLAYED")


@pytest.mark.parametrize("recovered_by", ["leader", "follower"])
def test_nothing_of_the_old_agent_is_left_when_the_turn_is_called_interrupted(cluster, leader, recovered_by):
    agent = cluster.follow("api", "--acp", SCRIPTED)
    pids = start_tools(agent)
    if recovered_by == "follower":
        leader.stop()
        agent.process.kill()
        agent.start(wait=False).process.wait_for_log("Following")
        assert not any(map(is_running, pids))
        cluster.lead()
    else:
        agent.process.kill()

    agent.hears("interrupted")
    assert not any(map(is_running, pids))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "Ctrl-C"])
def test_a_signal_stops_both_cleanly_and_leaves_no_agent(cluster, leader, number):
    agent = cluster.follow("api", "--acp", SCRIPTED)
    pids = start_tools(agent)
    agent.queue("kept")

    assert agent.process.stop(number) == 0
    assert not any(map(is_running, pids))
    assert "was stopped" in agent.hears("interrupted").text
    assert leader.stop(number) == 0
    assert cluster.descendants() == []
    assert agent.status["waiting"] == 1


def test_an_answer_finished_with_no_leader_is_sent_though_its_follower_never_returns(cluster, leader, api):
    prompt = api.hold()
    leader.stop()
    api.release()
    wait_for(lambda: query(api.journal, "SELECT count(*) FROM ended"))
    api.process.kill()

    cluster.lead()
    assert api.reply_to(prompt).text == "echo: hold"
    assert not api.saying("interrupted")


def test_prompts_for_an_offline_workspace_are_kept_and_the_topic_is_told_once(cluster, leader, api):
    api.process.stop()
    api.say("one")
    api.hears("is offline")
    api.say("two")
    leader.stop()
    cluster.lead()
    wait_for(lambda: api.status["waiting"] == 2)

    api.start().hears("echo: two")
    assert api.started == ["one", "two"]
    assert len(api.saying("is offline")) == 1


def test_in_a_new_container_the_lock_is_proof_enough(cluster, leader):
    need_namespaces()
    api = cluster.workspace("api").start(wrapper=CONTAINER)
    api.hold()
    api.queue("next")
    api.process.kill()
    api.hears("is offline")
    assert not api.saying("interrupted"), "the leader cannot prove it dead"

    api.start(wrapper=CONTAINER).hears("echo: next")
    assert len(api.saying("interrupted")) == 1


@pytest.mark.installed
def test_a_handler_s_thread_does_not_outlast_its_follower(api):
    api.say("thread")
    wait_for(lambda: api.started)

    assert api.process.stop() == 0
    api.hears("interrupted")
