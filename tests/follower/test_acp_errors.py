"""An agent's error is shown in words, and once. The first cases are what real agents sent."""

import json

import pytest

from topicbus_follower.runners.acp_errors import in_words, without_repeat

BODY = json.dumps({"type": "error", "error": {"code": 400, "message": "It is malformed."}})


@pytest.mark.parametrize(
    ("message", "data", "words"),
    [
        ("Internal error: API Error: 400 No.", {"errorKind": "unknown"}, "API Error: 400 No."),
        ("Internal error", {"message": "You hit a limit.", "codexErrorInfo": "x"}, "You hit a limit."),
        (BODY, None, "It is malformed."),
        (f"API Error: 400 {BODY}", None, "API Error: 400 It is malformed."),
        ("Internal error", {"details": f"[{BODY}]"}, "It is malformed."),
        (f"{BODY}. Retry in 6s.", None, "It is malformed. Retry in 6s."),
        ("Not found: a", {"details": "Not found"}, "Not found: a"),
        ("Invalid params", "No such model.", "Invalid params\nNo such model."),
        ("Expected {name} here", None, "Expected {name} here"),
        ('Refused {"code": 7}', None, 'Refused {"code": 7}'),
        ("Internal error", {"code": 7}, "Internal error"),
    ],
)
def test_an_error_is_unwrapped(message, data, words):
    assert in_words(message, data) == words


def test_only_a_last_message_that_repeats_the_error_is_dropped():
    explanation = "The agent reported an error: It is malformed."

    assert without_repeat(["I began.", BODY], explanation) == "I began."
    assert without_repeat(["I began.", "So far, so good."], explanation) == "I began.\n\nSo far, so good."


def test_an_error_that_ran_into_the_answer_is_cut_off():
    assert without_repeat(["I was sayiIt broke."], "", "It broke.\n\n") == "I was sayi"
