"""Races under `topicbus up`, with real processes. tests/leader and tests/follower have the rules."""

import json
import os
import signal

import pytest

from tests.support.cluster import free_port, git, wait_for
from tests.support.machine import opened, set_up, start_up
from tests.support.racing import card_with, entrant_of, has_only_its_own_checkout

ALLOW = [{"optionId": "y", "name": "Allow once", "kind": "allow_once"}]
STEPS = [["permission", {"toolCallId": "t", "title": "Write a"}, ALLOW], ["write", "a", "two\n"]]


def kill_leader(cluster):
    os.kill(cluster.status()["leader"]["pid"], signal.SIGKILL)


@pytest.mark.long
def test_a_race_from_uncommitted_files_to_keep_undo_and_removal(cluster):
    cluster.configure(send_rate="", activity="", dashboard="")
    project = f'[[projects]]\npath = "{cluster.root}/code/api"\ncheck = "cat a"\nsetup = "echo > lock"'
    start_up(cluster, set_up(cluster, "api", agents=("one", "two"), config=project))
    cluster.ok("workspace", "open", "code/api", "--agent", "one")
    api = opened(cluster, "api")
    git(api.path, "config", "user.name", "t")
    git(api.path, "config", "user.email", "t@example.com")
    (api.path / "steps.json").write_text(json.dumps(STEPS))

    api.say("/race One vs two: play steps.json")

    one = entrant_of(cluster, "one")
    card_with(api, "one · needs you", "two · needs you")
    assert "play steps.json" in one.hears("From the race in api").text
    cluster.tap(wait_for(lambda: [m for m in one.messages if "Allow once" in m.buttons])[0], "Allow once")
    cluster.tap(card_with(api, "1 file, +1 −1 · check passed", button="Diff one"), "Diff one")
    api.hears("+two")
    cluster.tap(card_with(api, button="Keep one"), "Keep one")
    offer = api.hears("Remove the race's agents?")
    assert (api.path / "a").read_text() == "two\n" and "two: will be stopped" in offer.text

    cluster.tap(offer, "Remove all")

    api.hears("The race is over. Removed one and two.")
    assert cluster.topic_names() == ["api"] and has_only_its_own_checkout(api.path)
    assert len(api.saying("🏁 Race")) == 1 and not api.saying("is open")
    kept = api.hears("Kept one")
    api.hears("The check passed")
    cluster.tap(kept, "Diff")
    assert "+two" in api.hears("The turn “Keep one”").text and not (api.path / "lock").exists()
    cluster.tap(kept, "Ship")
    api.hears("on main?")
    cluster.tap(kept, "Undo")
    api.confirm(api.hears("Take back the turn “Keep one”"), "Undone")
    assert (api.path / "a").read_text() == "one\n"


@pytest.mark.long
def test_a_race_on_a_joined_machine_outlives_its_card_and_its_leader(cluster):
    cluster.configure(listen=f"127.0.0.1:{free_port()}")
    start_up(cluster, set_up(cluster))
    cluster.join("first").process.stop()
    far = set_up(cluster, "api", machine="laptop")
    start_up(cluster, far, "laptop")
    cluster.ok("workspace", "open", "laptop/api", **far)
    api = opened(cluster, "api", "laptop/api")
    api.say("/race one one: hold")
    card = card_with(api, "one · working", "one.2 · working")
    second = entrant_of(cluster, "one.2")
    wait_for(lambda: second.started)

    cluster.user.delete(card)
    kill_leader(cluster)
    (second.path / "new").write_text("fresh\n")
    second.release()

    cluster.tap(card_with(api, "one · working", button="Keep one.2"), "Keep one.2")
    offer = api.hears("Remove the race's agents?")
    assert (api.path / "new").read_text() == "fresh\n" and second.started == ["hold"]
    followers = [entrant_of(cluster, label).status["pid"] for label in ("one", "one.2")]
    for pid in followers:  # So that they say no goodbye, and the leader dies before it deletes a topic.
        os.kill(pid, signal.SIGSTOP)
    cluster.tap(offer, "Remove all")
    kill_leader(cluster)
    for pid in followers:
        os.kill(pid, signal.SIGKILL)

    api.hears("The race is over. Removed one and one.2.")
    assert sorted(cluster.topic_names()) == ["api", "first"] and has_only_its_own_checkout(api.path)
