"""The reply to /queue is edited once a tap on it has taken effect, and then left alone."""

import pytest
from msgspec.structs import replace

from topicbus_protocol.items import TurnOutcome


@pytest.fixture
def api(rig):
    """A workspace with a running turn and two waiting prompts."""
    rig.now = 1000.0
    api = rig.workspace("api").connect()
    for text in ("work", "one", "two"):
        api.say(text)
    api.sync()
    api.start_turn()
    api.report()
    return api


@pytest.fixture
def listing(chat, api):
    return chat.say("/queue", api.thread_id)[0]


def test_a_skip_shows_once_the_follower_has_made_it(chat, api, listing):
    chat.open(listing, "Skip 1")
    assert listing.text == "▶️ work\n1. one\n2. two"

    api.sync()
    chat.send_all()
    assert listing.text == "▶️ work\n1. two" and list(listing.buttons) == ["Stop", "Skip 1", "Send 1 now"]
    chat.tap(listing, "Skip 1")
    api.sync()
    chat.send_all()
    assert listing.text == "▶️ work"


def test_a_move_costs_one_call(chat, api, listing):
    calls = chat.calls
    chat.tap(listing, "Move 2 ahead")
    api.sync()

    assert chat.send_all() == [] and chat.calls == calls + 1
    assert listing.text == "▶️ work\n1. two\n2. one\n\n⏫ Moved ahead, to place 1 of the queue."


def test_a_slow_stop_shows_with_the_turn_that_follows_it_and_later_turns_do_not(rig, chat, api, listing):
    chat.tap(listing, "Stop")
    rig.now += 60
    api.end_turn(TurnOutcome.STOPPED)
    api.report()
    api.start_turn()
    api.report()
    chat.send_all()
    assert listing.text == "▶️ one\n1. two"

    rig.now += 60
    api.end_turn()
    api.run_all()
    chat.send_all()
    assert listing.text == "▶️ one\n1. two"


def test_a_tap_that_is_too_late_updates_the_list_that_was_tapped(chat, api, listing):
    [newer] = chat.say("/queue", api.thread_id)
    api.end_turn()
    api.run_all()

    assert chat.tap(listing, "Skip 1").startswith("Too late")
    chat.send_all()
    assert (listing.text, listing.buttons) == ("Nothing is running or waiting.", {})
    assert newer.buttons


def test_a_resume_shows_at_once(rig, chat, api):
    rig.settings = replace(rig.settings, on_interrupt="wait")
    api.crash()
    api.report()
    [listing] = chat.say("/queue", api.thread_id)
    assert "paused" in listing.text

    chat.open(listing, "Resume")
    assert listing.text == "1. one\n2. two"


def test_a_skip_shows_at_once_where_there_has_been_no_follower(rig, chat):
    web = rig.workspace("web")
    web.say("one")
    [listing] = chat.say("/queue", web.thread_id)

    chat.open(listing, "Skip 1")
    assert listing.text == "Nothing is running or waiting."
