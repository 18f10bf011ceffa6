"""What the result of a send means for its row of the outbox."""

import json

import pytest

from tests.leader.rig import OWNER
from topicbus_leader.model.address import Place
from topicbus_leader.store import bindings, outbox, parked, topic_facts
from topicbus_leader.store.outbox import Button
from topicbus_leader.telegram import send_results
from topicbus_leader.telegram.results import CallOk, advice, classify
from topicbus_leader.telegram.send_results import SendAttempt


def refusal(reason):
    return classify(400, json.dumps({"ok": False, "description": f"Bad Request: {reason}"}).encode())


def finish(rig, lane, place, result):
    row = outbox.first_row(rig.db, lane)
    return send_results.finish(rig.tx, SendAttempt(row, row.outgoing, row.outgoing, place, result))


@pytest.mark.parametrize(
    "reason",
    [
        "have no write access to the chat",
        "CHAT_RESTRICTED",
        "CHAT_SEND_PLAIN_FORBIDDEN",
        "PEER_FLOOD",
        "FROZEN_METHOD_INVALID",
        "group chat was upgraded to a supergroup chat",
    ],
)
def test_a_refusal_of_the_whole_chat_holds_an_answer_and_a_reply_as_they_are(rig, reason):
    api, outside = rig.workspace("api"), Place(OWNER, None)
    for lane, place in ((api.id, Place(OWNER, api.thread_id)), (outbox.lane_of(outside), outside)):
        outbox.post(rig.tx, lane, "hello")
        row = outbox.first_row(rig.db, lane)

        assert advice(finish(rig, lane, place, refusal(reason)))
        assert outbox.first_row(rig.db, lane) == row
    assert parked.count(rig.db) == 0


def test_a_reply_that_another_chat_refuses_is_dropped(rig):
    rig.workspace("api")
    outbox.post_to_place(rig.tx, other := Place(-5, None), "hello")

    assert finish(rig, outbox.lane_of(other), other, refusal("CHAT_RESTRICTED")) is None
    assert rig.texts() == []


def test_a_topic_is_checked_only_by_a_message_that_has_no_buttons_to_lose(rig):
    api = rig.workspace("api")
    place = Place(OWNER, api.thread_id)
    for number, fields in enumerate(({}, {}, {"buttons": (Button("Yes", "y"),)}, {"ref": "later"}), 1):
        outbox.post(rig.tx, api.id, "hello", **fields)
        finish(rig, api.id, place, CallOk({"message_id": number, "message_thread_id": api.thread_id}))
    assert topic_facts.plain_message(rig.db, place) == 2

    bindings.lose_topic(rig.tx, place)
    assert topic_facts.plain_message(rig.db, place) is None
