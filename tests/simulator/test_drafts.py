"""A draft's stop button."""

import pytest


@pytest.mark.parametrize("threaded", [False, True])
@pytest.mark.parametrize("keep", [False, True])
def test_a_stop_reaches_the_bot_once(sim, api, chat, threaded, keep):
    thread_id = sim.owner.create_topic("a").thread_id if threaded else None
    there = {"message_thread_id": thread_id} if threaded else {}
    api("sendMessageDraft", chat_id=chat, draft_id=7, text="so", can_stop=True, keep_on_stop=keep, **there)

    sim.owner.stop_draft(thread_id=thread_id)

    stop = api.drain()[-1]["stopped_message_generation"]
    assert stop.pop("chat")["id"] == chat
    assert stop == {"draft_id": 7, **there}
    assert sim.draft(chat, thread_id) == ("so" if keep else None)
    with pytest.raises(ValueError, match="no draft"):
        sim.owner.stop_draft(thread_id=thread_id)


def test_only_a_live_draft_with_a_button_can_be_stopped(sim, api, chat, clock):
    def without_a_button():
        api("sendMessageDraft", chat_id=chat, draft_id=7)

    for end in (without_a_button, api.send, lambda: clock.advance(31)):
        api("sendMessageDraft", chat_id=chat, draft_id=7, can_stop=True)
        end()
        with pytest.raises(ValueError, match="no draft"):
            sim.owner.stop_draft()
    with pytest.raises(ValueError, match="no draft"):
        sim.owner.stop_draft(thread_id=9)
    assert sim.pending_updates() == 0


def test_a_stop_is_subject_to_allowed_updates(sim, api, chat):
    api("getUpdates", allowed_updates=["message"])
    api("sendMessageDraft", chat_id=chat, draft_id=7, can_stop=True)

    sim.owner.stop_draft()

    assert sim.pending_updates() == 0
