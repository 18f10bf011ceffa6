"""A follower that is asked to drain exits once that cuts nothing short."""

import json
import os

from tests.support.cluster import is_running, wait_for
from topicbus_shared.process.drain import DRAIN_SIGNAL, DRAINED_STATUS, waiting_for


def drain(workspace, awaited):
    os.kill(workspace.process.pid, DRAIN_SIGNAL)
    waits_for(workspace, awaited)


def waits_for(workspace, awaited):
    def note():
        return waiting_for(workspace.cluster.home, workspace.process.pid)

    wait_for(lambda: note() == awaited, expected=f"a note of {awaited!r}", found=note)


def test_a_turn_ends_first_and_the_next_prompt_is_left_to_the_successor(cluster, leader, agent):
    approval = agent.ask("ask")
    [following] = agent.queue("next")
    drain(agent, "a running turn")
    drained = agent.process

    cluster.user.tap(approval, "Allow once")
    assert drained.exit_status() == DRAINED_STATUS
    assert waiting_for(cluster.home, drained.pid) == ""
    agent.hears("chose y")
    assert agent.started == ["ask"]
    assert agent.start().reply_to(following).text == "echo: next"


def test_prompts_go_on_while_only_a_background_job_is_left(cluster, leader, agent):
    (agent.path / "job.json").write_text(json.dumps([["spawn", "job", ["sleep", "600"]], ["say", "Serving"]]))
    agent.say_and_hear("play job.json", "Serving")
    job = int((agent.path / "job").read_text())
    drain(agent, "a background job (sleep)")

    agent.say_and_hear("still there?", "echo: still there?")
    assert is_running(job)
    os.kill(job, 15)
    assert agent.process.exit_status() == DRAINED_STATUS
