"""getUpdates: offsets, filters, retention, conflicts, and changes of token or bot."""

import pytest

from tests.simulator.client import fetch, keyboard

OTHER_POLL = (
    "Conflict: terminated by other getUpdates request; make sure that only one bot instance is running"
)


def texts(updates):
    return [update["message"]["text"] for update in updates]


@pytest.fixture
def abc(sim):
    """Updates 1000, 1001 and 1002."""
    sim.restart_update_ids(1000)
    for text in "abc":
        sim.owner.say(text)


@pytest.mark.parametrize(
    ("offset", "served"), [(0, "abc"), (5, "abc"), (1001, "bc"), (-1, "c"), (1013, ""), (1014, "abc")]
)
def test_an_offset_confirms_lower_ids_unless_it_is_far_ahead(sim, api, abc, offset, served):
    assert texts(api("getUpdates", offset=offset)) == list(served)
    assert sim.pending_updates() == len(served)


def test_an_offset_a_little_ahead_loses_new_updates(sim, api, abc):
    poll = api.arrived("getUpdates", offset=1004, timeout=50)
    sim.owner.say("lost")
    sim.owner.say("kept")

    assert texts(poll.reply().result) == ["kept"]


def test_restarted_ids_reach_a_poll_that_waits_with_the_old_offset(sim, api, abc):
    poll = api.arrived("getUpdates", offset=1003, timeout=50)
    assert sim.calls("getUpdates")[0].status is None
    sim.restart_update_ids(7)
    sim.owner.say("after a week")

    assert [update["update_id"] for update in poll.reply().result] == [7]


def test_the_limit_is_clamped(sim, api, clock):
    for _ in range(101):
        sim.owner.say("x")

    assert len(api("getUpdates", limit=500)) == 100
    clock.advance(1)
    assert len(api("getUpdates", limit=0)) == 1


def test_a_repeated_offset_gets_one_update_at_first(api, clock, abc):
    api("getUpdates")

    assert texts(api("getUpdates")) == ["a"]
    clock.advance(0.5)
    assert texts(api("getUpdates")) == ["a", "b", "c"]


def test_a_repeated_offset_turns_a_short_poll_into_a_long_one(sim, api):
    api("getUpdates")
    waiting = api.arrived("getUpdates", offset=5, timeout=50)
    repeated = api.arrived("getUpdates", offset=5, timeout=0)

    assert waiting.reply().error == (409, OTHER_POLL)  # Only a call that waits ends another.
    repeated.close()


def test_an_idle_poll_times_out_empty(api):
    assert api("getUpdates", timeout=1) == []


def test_allowed_updates_persist_and_filter_on_enqueue(sim, api, clock):
    message = sim.owner.say("a")
    sim.owner.react(message, "👍")
    assert sim.pending_updates() == 1

    api("getUpdates", allowed_updates=["message_reaction"])
    api("getUpdates", allowed_updates="malformed")
    sim.owner.say("filtered")
    sim.owner.react(message, "🔥")
    clock.advance(1)

    first, second = api("getUpdates", allowed_updates=[])
    assert first["message"]["text"] == "a"
    assert second["message_reaction"]["old_reaction"] == [{"type": "emoji", "emoji": "👍"}]
    sim.owner.say("default again")
    assert sim.pending_updates() == 3


def test_taps_are_kept_150_seconds_and_messages_a_day(sim, api, chat, clock):
    api.send(reply_markup=keyboard("Go"))
    sim.owner.say("a")
    sim.owner.tap(sim.messages(chat)[0], "Go")

    for seconds, pending in [(150, 2), (1, 1), (24 * 3600, 0)]:
        clock.advance(seconds)
        assert sim.pending_updates() == pending


def test_only_a_poll_that_must_wait_ends_the_older_one_and_a_second_conflict_is_held(sim, api):
    first = api.arrived("getUpdates", offset=1, timeout=50)
    assert api("getUpdates", offset=2) == []
    assert sim.calls()[0].status is None

    second = api.arrived("getUpdates", offset=3, timeout=50)
    assert first.reply().error == (409, OTHER_POLL)

    third = api.arrived("getUpdates", offset=4, timeout=50)
    assert second.reply().error == (409, OTHER_POLL)
    api("getMe")
    assert sim.calls()[-1].at - sim.calls()[-2].at >= 2.9
    third.close()


def test_a_poll_whose_client_left_is_dropped(sim, api):
    api.arrived("getUpdates", offset=1, timeout=50).close()
    api("getMe")
    poll = api.arrived("getUpdates", offset=2, timeout=50)
    sim.owner.say("a")

    assert texts(poll.reply().result) == ["a"]
    assert [call.status for call in sim.calls("getUpdates")] == [None, 200]


def test_a_webhook_ends_and_refuses_polls(sim, api, clock):
    poll = api.arrived("getUpdates", timeout=50)
    api("setWebhook", url="https://hook.invalid/")
    assert poll.reply().error == (409, "Conflict: terminated by setWebhook request")

    clock.advance(3)
    sim.owner.say("a")
    assert api.error("getUpdates") == (
        409,
        "Conflict: can't use getUpdates method while webhook is active; "
        "use deleteWebhook to delete the webhook first",
    )
    assert api("getWebhookInfo")["pending_update_count"] == 1
    api("deleteWebhook", drop_pending_updates=True)
    assert api("getUpdates") == []


def test_any_json_can_be_injected(sim, api):
    body = {"message": {"text": "\ud83d", "chat": 7}, "novel": [None]}
    update_id = sim.inject_update(body)

    assert api("getUpdates") == [body | {"update_id": update_id}]


def test_a_revoked_token_fails_even_while_it_waits(sim, api):
    old_url, old_id = api.url("getMe"), sim.bot_id
    poll = api.arrived("getUpdates", timeout=50)

    assert sim.revoke_token() == sim.token
    assert poll.reply().error == fetch(old_url).error == (401, "Unauthorized")
    assert api("getMe")["id"] == old_id


def test_another_bot_keeps_only_the_groups(sim, api, chat):
    group = sim.add_group("Team")
    topic = sim.owner.create_topic("shared", group)
    sim.owner.create_topic("private")
    old, sent = api("getMe"), api.send(chat_id=group)

    sim.replace_bot()

    new = api("getMe")
    assert new["id"] != old["id"]
    assert new["username"] != old["username"]
    assert (sim.topics(chat), sim.topics(group), sim.pending_updates()) == ([], [topic], 0)
    assert api.send()["message_id"] == 1
    assert api.refusal("editMessageText", chat_id=group, message_id=sent["message_id"], text="x") == (
        "message can't be edited"
    )
