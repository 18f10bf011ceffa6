"""What the leader and a journal do with /steer, Send now, and a reply to a request for permission."""

import pytest

from topicbus_leader.store import followers, records
from topicbus_protocol import capabilities
from topicbus_protocol.items import ApprovalAnswer, Option, SteerTurn, StopTurn
from topicbus_shared.journal import turn_queue


@pytest.fixture
def api(rig):
    """It runs "a", and "b" and "c" wait."""
    api = rig.workspace("api").connect()
    for text in "abc":
        api.say(text)
    api.sync()
    api.start_turn()
    api.report()
    rig.send_all()
    return api


def states(api):
    return {turn.text: turn.state for turn in records.all_turns(api.rig.db, api.id)}


def test_a_message_that_joins_a_turn_ends_with_it_and_gets_no_answer_of_its_own(rig, api):
    api.say("/steer use tabs")
    [steer] = api.deliver()
    api.join(steer)
    assert steer.turn_id == api.running.id and rig.texts() == ["↪️ Sent to the running turn."]
    assert api.reply_to("/queue").text.text == "▶️ a\n↪️ use tabs\n1. b\n2. c"

    api.end_turn()
    api.report()
    assert rig.texts() == ["done"] and states(api)["use tabs"] == "answered"
    assert api.run_all() == ["b", "c"]


def test_a_paste_that_telegram_split_steers_as_one_message(rig, api):
    first = "/steer ".ljust(4096, "x")
    api.say(first)
    api.say("the end")

    [steer] = api.deliver()
    assert records.turn(rig.db, steer.prompt_id).text == first.removeprefix("/steer ") + "the end"


def test_a_crash_interrupts_it_with_its_turn(rig, api):
    api.say("/steer use tabs")
    api.join(*api.deliver())
    rig.send_all()
    api.crash()
    api.report()

    assert len(rig.texts()) == 1 and states(api)["use tabs"] == "interrupted"
    assert api.run_all() == ["b", "c"]


def test_messages_that_miss_their_turn_run_next_in_the_order_sent(rig, api):
    rig.tap(next(b.data for b in api.reply_to("/queue").buttons if b.label == "Move 2 ahead"))
    api.say("/steer one")
    api.say("/steer two")
    api.end_turn()
    api.sync()

    assert [turn.text for turn in records.open_turns(rig.db, api.id)] == ["one", "two", "c", "b"]
    assert api.run_all() == ["one", "two", "c", "b"]


def test_it_does_not_overtake_a_turn_that_is_about_to_start(rig):
    api = rig.workspace("api").connect()
    api.say("a")
    api.say("/steer use tabs")

    assert api.run_all() == ["a", "use tabs"]


def test_send_now_steers_with_a_waiting_prompt_once(rig, api):
    button = next(b for b in api.reply_to("/queue").buttons if b.label == "Send 2 now")
    rig.tap(button.data)
    [steer] = api.deliver()
    api.join(steer)

    assert states(api)["c"] == "running"
    assert rig.tap(button.data) == "Too late: this prompt has already started."


def test_a_follower_that_cannot_steer_stops_the_turn_and_runs_it_next(rig, api):
    process = api.record.process
    older = process.__class__(process.birth, "", process.capabilities - {capabilities.STEERING}, "", "", "")
    followers.record_process(rig.tx, api.id, older)
    api.say("/steer use tabs")

    assert api.deliver() == [StopTurn(api.running.id)]
    api.end_turn()
    assert api.run_all() == ["use tabs", "b", "c"]


def reply_to_request(rig, api, text):
    api.ask_approval("r", options=(Option("y", "Yes", "allow_once"), Option("n", "No", "reject_once")))
    api.report()
    [request] = rig.send_all()
    keyboard = {"inline_keyboard": [[{"callback_data": request.buttons[0].data}]]}
    rig.say(text, api.thread_id, reply_to_message={"message_id": 999, "text": "r", "reply_markup": keyboard})
    return api.deliver()


def test_a_reply_to_a_request_rejects_it_and_steers_with_the_reason(rig, api):
    answer, steer = reply_to_request(rig, api, "no, put it in src/")

    assert answer == ApprovalAnswer("r", "n") and isinstance(steer, SteerTurn)
    assert turn_queue.waiting_prompt(api.journal, steer.prompt_id).text == "no, put it in src/"


def test_a_reply_of_yes_neither_allows_nor_rejects(rig, api):
    assert reply_to_request(rig, api, "Yes!") == []
    assert "tap its button" in rig.texts()[0]
