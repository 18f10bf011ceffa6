"""Opening workspaces through `topicbus up`, with real processes. tests/leader has the rules."""

import os
import signal

import pytest

from tests.support.cluster import HANDLER, free_port, git, is_running, make_repository, wait_for
from tests.support.machine import hears_outside, opened, set_up, start_up


def open_by_command(cluster, name, *flags):
    cluster.ok("workspace", "open", f"code/{name}", *flags)
    return opened(cluster, name)


@pytest.mark.long
def test_from_pairing_to_an_answer_with_no_terminal(cluster):
    cluster.configure(owner="")
    env = set_up(cluster, "api", agents=("one", "two"))
    up = start_up(cluster, env)
    link = cluster.has_problem("start=")
    paired = cluster.reply_to(cluster.user.say(f"/start {link.partition('start=')[2].split()[0]}"))
    make_repository(cluster.root / "code/cloned-just-now")

    cluster.tap(paired, "Open a repository")
    listed = hears_outside(cluster, "Open which")
    assert listed.buttons == ["cloned-just-now", "api", "Cancel"]
    cluster.tap(listed, "api")
    cluster.tap(hears_outside(cluster, "Which agent"), "two")

    hears_outside(cluster, "api is open, with two")
    api = opened(cluster, "api")
    assert api.ask("hello").text.startswith("echo: hello")
    assert up.stop() == 0 and not cluster.descendants()


@pytest.mark.long
def test_what_was_opened_comes_back_until_it_is_disconnected(cluster):
    env = set_up(cluster, "api", "web")
    up = start_up(cluster, env)
    api, web = open_by_command(cluster, "api"), open_by_command(cluster, "web")
    (api.path / "resumable").touch()
    api.say_and_hear("/mode read-only", "The mode is now")
    api.ask("remember me")
    api.say_and_hear("/branch idea", "api-idea is open")
    idea = opened(cluster, "api-idea", "code/api.worktrees/idea")
    git(idea.path, "switch", "-qc", "renamed")
    cluster.tap(web.ask("/disconnect"), "Disconnect")
    web.has_status(online=False)
    sessions = list(api.path.glob("*.session"))

    for process in cluster.descendants():  # As a power cut would.
        process.kill()
    up.exit_status()
    waiting = api.say("and now")
    start_up(cluster, env)

    assert api.reply_to(waiting).text.startswith("echo: and now")
    assert (
        list(api.path.glob("*.session")) == sessions
        and "✓ read-only" in api.say_and_hear("/mode", "Which").buttons
    )
    assert idea.ask("and you").text.startswith("echo: and you")
    assert not web.status["online"] and not api.saying("offline")
    assert [each["name"] for each in cluster.review()["candidates"]] == ["web"]

    idea.confirm(idea.say_and_hear("/unbranch", "Remove the worktree"), "is removed")
    idea.has_status(state="offline")
    cluster.ok("workspace", "delete", "api")
    wait_for(lambda: len(cluster.descendants()) == 2)  # The supervisor and the leader.
    assert not idea.saying("could not be started") and not idea.path.exists()


@pytest.mark.long
def test_an_opened_workspace_gives_up_its_follower_and_any_message_wakes_it(cluster):
    env = set_up(cluster, "api", config="sleep_after = 0.3")
    (cluster.root / "code/api/resumable").touch()
    start_up(cluster, env)
    api = open_by_command(cluster, "api")
    asleep = {"asleep": True, "online": False, "state": "idle"}

    api.ask("first")
    api.has_status(**asleep)
    wait_for(lambda: len(cluster.descendants()) == 2)
    assert cluster.review()["candidates"] == []
    session = api.status["session"]
    os.kill(cluster.status()["leader"]["pid"], signal.SIGKILL)
    assert api.ask("second").text.startswith("echo: second")
    api.has_status(**asleep)
    api.say_and_hear("/model", "Which model?")

    assert session and api.status["session"] == session
    assert api.started == ["first", "second"] and not api.saying("offline") and len(api.saying("slot A")) == 1


def test_the_agent_is_changed_after_the_turn_and_the_queue_goes_on(cluster):
    root = cluster.root / "code"
    table = f'[[workspaces]]\npath = "{root}/api"\nhandler = "handlers:obey"'
    env = set_up(cluster, "api", config=table)
    start_up(cluster, env)
    api = opened(cluster, "api")
    api.hold()
    [waiting] = api.queue("next")

    cluster.tap(api.say_and_hear("/workspace", "working"), "Agent…")
    cluster.tap(api.hears("Which agent should replace"), "one")
    api.hears("changing to one, as soon as it has no turn")
    wait_for(lambda: list(cluster.home.state.glob("draining/*")))
    api.release()

    assert api.reply_to(waiting).text.startswith("echo: next")
    assert list(api.path.glob("*.session")) and api.started == ["hold", "next"]
    assert api.saying("Agent: one") and not api.saying("interrupted") and cluster.topic_names() == ["api"]

    cluster.ok("workspace", "delete", "api")  # Its table must not bring it back.
    wait_for(lambda: not cluster.topic_names() and len(cluster.descendants()) == 2)


def test_a_follower_that_cannot_start_is_reported_and_leaves_no_topic(cluster):
    table = f'[[projects]]\npath = "{cluster.root}/code/api"\nhandler = "nowhere:f"'
    start_up(cluster, set_up(cluster, "api", config=table))

    assert "api was not opened" in (refusal := cluster.refused("workspace", "open", "code/api"))
    assert "nowhere" in refusal and cluster.topic_names() == []
    assert "outside `roots`" in cluster.refused("workspace", "open", "code/api/../..")


def test_a_full_set_of_slots_is_named_as_the_cause(cluster):
    start_up(cluster, set_up(cluster, "api", "web", config="max_slots = 1"))
    open_by_command(cluster, "api")

    refusal = cluster.refused("workspace", "open", "code/web")
    assert "slots are taken" in refusal and "max_slots" in refusal


def test_with_no_supervisor_the_reply_says_what_to_run(cluster, leader):
    assert "Run topicbus up there" in cluster.reply_to(cluster.user.say("/open")).text
    assert "Run `topicbus up` there" in cluster.refused("workspace", "open", ".", "--agent", "claude")


@pytest.mark.long
def test_a_branch_of_a_follower_started_by_hand_comes_back_under_up(cluster, leader):
    make_repository(cluster.root / "api")
    api = cluster.follow("api", *HANDLER, "--allow-branch")
    api.say_and_hear("/branch idea", "now serves")
    idea = opened(cluster, "api-idea", "api.worktrees/idea")
    os.kill(pid := idea.status["pid"], signal.SIGKILL)
    wait_for(lambda: not is_running(pid))
    prompt = idea.say("back?")

    start_up(cluster, {})  # It has no `roots`.

    assert idea.reply_to(prompt).text == "echo: back?"


@pytest.mark.long
def test_a_joined_machine_opens_its_own_repositories(cluster):
    cluster.configure(listen=f"127.0.0.1:{free_port()}")
    start_up(cluster, set_up(cluster, "api"))
    cluster.join("first").process.stop()
    far = set_up(cluster, "api", "tools", agents=("two",), machine="laptop")
    up = start_up(cluster, far, "laptop")

    listed = cluster.reply_to(cluster.user.say("/open"))
    assert sorted(listed.buttons) == ["Cancel", "api", "tools · laptop"]
    cluster.tap(listed, "api")
    cluster.tap(hears_outside(cluster, "Open api where?"), "laptop")
    api = opened(cluster, "api", "laptop/api")
    assert api.ask("hi").text.startswith("echo: hi") and api.started == ["hi"]
    assert "tools is open, with two" in cluster.ok("workspace", "open", "laptop/tools", **far)
    assert "outside `roots`" in cluster.refused("workspace", "open", "code/api", **far)
    assert "only serve its own" in cluster.refused("workspace", "open", "api", "--machine", "other", **far)

    up.stop()
    api.has_status(state="offline")
    prompt = api.say("later")
    start_up(cluster, far, "laptop")
    assert api.reply_to(prompt).text.startswith("echo: later")

    cluster.ok("machine", "revoke", "laptop")
    assert "laptop" not in cluster.reply_to(cluster.user.say("/open")).text
