"""The previews that show a turn's progress or its place in the queue."""

import re

import pytest

from tests.support.cluster import SCRIPTED, query, wait_for


def drafts(cluster):
    return [call.params["text"] for call in cluster.sim.calls("sendMessageDraft")]


@pytest.mark.parametrize(
    ("activity", "shown", "hidden"),
    [
        ("quiet", "⏳ Working", "Search"),
        ("tools", "▸ Find the bug\n\n✓ Search\n\nLooking closely", "TODO"),
        ("verbose", "✓ Search: TODO", "Waiting"),
    ],
)
def test_a_preview_is_one_silent_message_and_the_answer_notifies(cluster, activity, shown, hidden):
    cluster.configure(activity=activity)
    cluster.lead()
    agent = cluster.follow("api", "--acp", SCRIPTED)
    prompt = agent.say("work")
    preview = agent.hears(shown)
    assert hidden not in preview.text and preview.buttons == ["Stop"]
    assert cluster.sim.calls("setMessageReaction")[0].params["message_id"] == prompt.message_id

    agent.release()
    footer = r"Looking closely\n\n\d+ s · 1,234 tokens · \$0.13"
    wait_for(lambda: re.fullmatch(footer, agent.reply_to(prompt).text) and not agent.saying("Working"))
    _, posted, answer = cluster.sim.calls("sendMessage")
    assert posted.params["disable_notification"] and "disable_notification" not in answer.params
    assert drafts(cluster) == []


def test_a_draft_comes_back_after_a_message_has_cleared_it(cluster):
    cluster.configure(activity="tools", preview="draft")
    cluster.lead()
    api = cluster.follow("api")
    api.hold()
    wait_for(lambda: cluster.sim.draft(cluster.chat_id, api.topic.thread_id))
    api.ask("/status")
    wait_for(lambda: cluster.sim.draft(cluster.chat_id, api.topic.thread_id))
    assert not api.saying("⏳ Working ·")


def test_a_draft_s_stop_button_works_under_the_next_leader_too(cluster):
    cluster.configure(activity="tools", preview="draft")
    leader = cluster.lead()
    api = cluster.follow("api")
    prompt = api.hold()
    wait_for(lambda: cluster.sim.draft(cluster.chat_id, api.topic.thread_id))
    leader.kill()
    cluster.user.stop_draft(thread_id=api.topic.thread_id)

    cluster.lead()
    assert "Stopped" in api.reply_to(prompt).text


def test_a_group_gets_one_message_per_prompt_which_any_leader_takes_down(cluster):
    cluster.use_group()
    cluster.configure(activity="tools")
    leader = cluster.lead()
    api = cluster.follow("api")
    api.hold()
    _, second = api.queue("nap 600", "last")
    assert api.reply_to(second).text == "🕓 Waiting behind 2 prompts."
    wait_for(lambda: query(cluster.home.store, "SELECT count(*) FROM signs") == 3)
    leader.stop()
    cluster.lead()

    cluster.user.tap(api.hears("Working"), "Stop")
    wait_for(lambda: api.reply_to(second).text == "🕓 Waiting behind 1 prompt." and api.saying("Working"))
    assert len(api.saying("Working")) == 1
    cluster.user.tap(api.hears("Working"), "Stop")
    api.hears("echo: last")
    wait_for(lambda: not any(message.buttons for message in api.messages))
    assert drafts(cluster) == []


def test_a_long_429_on_a_preview_holds_up_no_answer(cluster):
    cluster.configure(activity="tools", preview="draft")
    cluster.lead()
    api = cluster.follow("api")
    flood = cluster.sim.fail("429", "sendMessageDraft", retry_after=300)
    prompt = api.hold()
    wait_for(lambda: flood.hits)

    api.release()
    assert api.reply_to(prompt).text.startswith("echo: hold")
    assert len(drafts(cluster)) == 1


@pytest.mark.long
def test_within_a_group_s_budget_every_running_turn_gets_its_stop_button(cluster):
    cluster.use_group()
    leader = cluster.lead()
    workspaces = [cluster.follow(name) for name in "vwxyz"]
    workspaces[-1].hears("slot E")
    leader.stop()
    cluster.lead(TOPICBUS_ACTIVITY="", TOPICBUS_SEND_RATE="")
    held = [workspace.hold() for workspace in workspaces]

    for workspace in workspaces:
        assert workspace.hears("Working").buttons == ["Stop"]
    for workspace in workspaces:
        workspace.release()
    wait_for(
        lambda: all(
            w.reply_to(prompt).text.startswith("echo") for w, prompt in zip(workspaces, held, strict=True)
        )
    )


def test_a_refused_draft_gives_way_to_a_message(cluster):
    cluster.configure(activity="tools", preview="draft")
    cluster.lead()
    api = cluster.follow("api")
    cluster.sim.fail("400", "sendMessageDraft", reason="TEXTDRAFT_PEER_INVALID")
    api.hold()
    assert api.hears("Working").buttons == ["Stop"]
    assert len(drafts(cluster)) == 1


def test_no_draft_takes_the_send_button_while_the_agent_waits_for_the_user(cluster):
    cluster.configure(activity="tools", preview="draft")
    cluster.lead()
    asking, working = cluster.follow("asking"), cluster.follow("working")
    asking.ask("choose")
    working.hold()  # It starts later, so the other turn's draft would have come by the time of its own.
    wait_for(lambda: cluster.sim.draft(cluster.chat_id, working.topic.thread_id))
    assert cluster.sim.draft(cluster.chat_id, asking.topic.thread_id) is None
