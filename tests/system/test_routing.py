"""From a message to the right agent, and from nobody else."""

import pytest

from tests.support.cluster import wait_for


@pytest.mark.parametrize("in_group", [False, True], ids=["private chat", "forum"])
def test_each_topic_reaches_its_own_workspace(cluster, in_group):
    if in_group:
        cluster.use_group()
    cluster.lead()
    api, web = cluster.follow("api"), cluster.follow("web")

    assert web.ask("two").text == "echo: two"
    assert api.ask("one").text == "echo: one"
    assert (api.started, web.started) == (["one"], ["two"])
    assert [topic.name for topic in cluster.sim.topics(cluster.chat_id)] == ["api", "web"]


def test_three_quick_prompts_are_three_turns_in_order(api):
    for text in ("nap 0.3", "two", "three"):
        api.say(text)

    api.hears("echo: three")
    assert api.answers == ["echo: nap 0.3", "echo: two", "echo: three"]


def test_five_workspaces_in_a_group_work_at_once(cluster):
    cluster.use_group()
    cluster.lead()
    workspaces = [cluster.follow(name) for name in "vwxyz"]
    held = [workspace.hold() for workspace in workspaces]  # Each starts while the others still run.

    for workspace, prompt in zip(workspaces, held, strict=True):
        workspace.release()
        assert workspace.reply_to(prompt).text == "echo: hold"


def test_only_allowed_users_drive_agents(cluster):
    friend, stranger = cluster.sim.add_user("Friend"), cluster.sim.add_user("Stranger")
    cluster.use_group()
    cluster.configure(allowed_users=friend.id)
    cluster.lead()
    api = cluster.follow("api")

    api.say("from the stranger", stranger)
    stranger.say("/start")
    api.reply_to(api.say("from the friend", friend))
    assert api.started == [f"From Friend (user {friend.id}):\nfrom the friend"]
    assert cluster.outside_topics(stranger.id) == []


def test_with_no_owner_the_bot_serves_nobody_until_one_is_set(cluster):
    cluster.configure(owner="", allowed_users=cluster.user.id)
    leader = cluster.lead()
    api = cluster.follow("api")
    cluster.user.say("/start")

    leader.wait_for_log(f"Ignored a message from user {cluster.user.id}")
    cluster.has_problem("serves nobody")
    assert {call.method for call in cluster.sim.calls()} == {"getMe", "getUpdates"}

    leader.stop()
    cluster.configure(owner=cluster.user.id)
    cluster.lead()
    api.hears("slot A")


def test_a_message_outside_the_topics_is_answered_without_a_thread_id(cluster):
    cluster.use_group()
    cluster.lead()
    api = cluster.follow("api")
    other_group = cluster.sim.add_group("Other")
    cluster.user.say("not here", chat_id=other_group)
    first = cluster.user.say("hello?", chat_id=cluster.chat_id)
    cluster.user.say("anyone?", chat_id=cluster.chat_id, reply_to=first)

    wait_for(lambda: len(cluster.outside_topics()) == 2)
    assert all(m.buttons == ["Send to A api", "Cancel"] for m in cluster.outside_topics())
    assert "message_thread_id" not in cluster.sim.calls("sendMessage")[-1].params
    assert api.started == cluster.outside_topics(other_group) == []


def test_what_is_not_text_gets_a_short_answer(cluster, api):
    sticker = cluster.user.send_sticker(thread_id=api.topic.thread_id)
    assert "Only text" in api.reply_to(sticker).text
