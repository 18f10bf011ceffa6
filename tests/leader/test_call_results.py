"""How the replies of the Bot API are classified."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from topicbus_leader.telegram.results import (
    CallNotSent,
    CallOk,
    CallRefused,
    CallUnknown,
    ErrorKind,
    classify,
    explain,
    is_chat_refused,
    is_message_missing,
)


@pytest.mark.parametrize(
    ("status", "description", "kind"),
    [
        (404, "Not Found", ErrorKind.BAD_TOKEN),
        (404, "Not Found: method not found", ErrorKind.OTHER),
        (403, "Forbidden: bot was kicked from the supergroup chat", ErrorKind.BLOCKED),
        (409, "Conflict: terminated by setWebhook request", ErrorKind.WEBHOOK),
        (400, "Bad Request: group chat was upgraded to a supergroup chat", ErrorKind.NO_CHAT),
        (400, "Bad Request: not enough rights to create a topic", ErrorKind.NO_RIGHTS),
        (400, "Bad Request: TOPIC_CLOSED", ErrorKind.TOPIC_CLOSED),
        (400, "Bad Request: message thread not found", ErrorKind.THREAD_NOT_FOUND),
        (400, "Bad Request: TOPIC_ID_INVALID", ErrorKind.TOPIC_GONE),
        (420, "FROZEN_METHOD_INVALID", ErrorKind.BOT_LIMITED),
        (400, "Bad Request: ENTITIES_TOO_LONG", ErrorKind.OTHER),
    ],
)
def test_refusals_are_told_apart(status, description, kind):
    assert classify(status, json.dumps({"ok": False, "description": description}).encode()).kind is kind


def refusal(reason, **fields):
    return classify(
        400, json.dumps({"ok": False, "description": f"Bad Request: {reason}", **fields}).encode()
    )


def test_an_upgrade_names_the_new_chat():
    reason = "group chat was upgraded to a supergroup chat"
    upgraded = refusal(reason, parameters={"migrate_to_chat_id": -1005})

    assert upgraded.migrate_to_chat_id == -1005 and is_chat_refused(upgraded) and "-1005" in explain(upgraded)
    assert refusal(reason, parameters={"migrate_to_chat_id": "x"}).migrate_to_chat_id is None


def test_a_message_that_cannot_be_edited_is_not_missing():
    assert is_message_missing(refusal("message to edit not found"))
    assert not is_message_missing(refusal("message can't be edited"))


def test_a_long_flood_wait_is_taken_whole():
    body = b'{"ok": false, "parameters": {"retry_after": 120}}'
    assert classify(429, body).retry_after_s == 120


@given(
    st.integers(200, 599),
    st.binary() | st.sampled_from([b"[]", b'{"ok": 1}', b'{"ok": false, "parameters": 3}']),
)
def test_any_reply_is_a_result_and_never_a_false_success(status, body):
    result = classify(status, body)
    assert isinstance(result, CallRefused | CallUnknown) and not isinstance(result, CallOk | CallNotSent)
