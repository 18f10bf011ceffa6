"""Which errors would fail the next prompt too, and which text is no answer. The shapes are real agents'."""

import json
import time
from datetime import datetime

import pytest
from acp import RequestError

from topicbus_follower.runners.acp_blockers import blocker_of
from topicbus_follower.runners.acp_errors import AgentError
from topicbus_follower.runners.acp_outcome import error_in_reply, explain
from topicbus_follower.runners.dialects import Claude, Codex, Dialect, Gemini, Opencode, Pi
from topicbus_follower.runners.dialects.base import TurnTail
from topicbus_follower.runners.own_commands import with_file_note
from topicbus_follower.runners.presets import PRESETS
from topicbus_follower.runners.reset_times import reset_time

QUOTA = "You exceeded your current quota, please check your plan and billing details."
OWN_ID = "6e8006bf-0a9f-438a-be00-0ae87fdf227a"
THREAD_FAILED = {"_meta": {"codex": {"threadStatus": {"type": "systemError"}}}}
LIMIT, BILLING, CREDENTIALS = "usage_limit", "billing", "credentials"


def claude(text, kind):
    return Claude(), AgentError(f"Internal error: {text}", -32603, {"errorKind": kind})


def codex(text):
    data = {"message": text, "codexErrorInfo": "usageLimitExceeded"}
    return Codex(), AgentError("Internal error", -32603, data)


def opencode(text, name="APIError"):
    return Opencode(), AgentError(f"Internal error: {text}", -32603, {"errorName": name})


def chunk(text, message_id=None):
    return {"sessionUpdate": "agent_message_chunk", "content": {"text": text}, "messageId": message_id}


@pytest.mark.parametrize(
    ("dialect", "error", "kind"),
    [
        (*claude("API Error: Request rejected (429) · No.", "rate_limit"), LIMIT),
        (*claude("Credit balance is too low", "billing_error"), BILLING),
        (*claude("API Error: 402 No.", "unknown"), BILLING),
        (*claude("Your seat type doesn't include usage", "rate_limit"), BILLING),
        (*claude("API Error: 529 Overloaded. It is not your usage limit.", "server_error"), None),
        (*claude("Prompt is too long", None), None),
        (Claude(), AgentError("You've hit your session limit"), LIMIT),
        (*codex("You've hit your usage limit. Purchase more credits or try again later."), LIMIT),
        (*codex("Quota exceeded. Check your plan and billing details."), BILLING),
        (Codex(), AgentError("exceeded retry limit, last status: 429 Too Many Requests\n\n"), LIMIT),
        (Codex(), AgentError("unexpected status 402 Payment Required: No., url: http://a/v1\n\n"), BILLING),
        (Codex(), AgentError("Selected model is at capacity. Please try a different model.\n\n"), None),
        (Gemini(), AgentError(QUOTA, 429), LIMIT),
        (Gemini(), AgentError('{"error":{"message":"API key not valid."}}', 400), CREDENTIALS),
        (Gemini(), AgentError('{"error":{"message":"It requires billing to be enabled."}}', 403), BILLING),
        (Gemini(), AgentError("terminated", 500), None),
        (*opencode(QUOTA), BILLING),
        (*opencode(f"{QUOTA} Please retry in 41.5s."), LIMIT),
        (*opencode("Rate limit reached for tokens per min."), LIMIT),
        (*opencode("Incorrect API key provided: sk-a."), CREDENTIALS),
        (*opencode("No.", "ProviderAuthError"), CREDENTIALS),
        (*opencode("Connection reset by server"), None),
        (Pi(), AgentError('429: {"type":"insufficient_quota","message":"No."}'), BILLING),
        (Pi(), AgentError('429: {"message":"No."}'), LIMIT),
        (Pi(), AgentError('401: {"message":"No."}'), CREDENTIALS),
        (Pi(), AgentError('400: {"message":"It is 429 tokens over the limit."}'), None),
        (Dialect(), AgentError("No.", -32000, needs_sign_in=True), CREDENTIALS),
    ],
)
def test_an_error_s_cause(dialect, error, kind):
    blocker = blocker_of(error, dialect, 0)
    assert (blocker and blocker.kind) == kind


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("resets 11:30pm (Asia/Colombo)", "2026-12-31T18:01Z"),
        ("resets 11:30am (Asia/Colombo)", "2027-01-01T06:01Z"),
        ("resets 12am (UTC)", "2027-01-01T00:01Z"),
        ("resets Jan 2 at 3pm (UTC)", "2027-01-02T15:01Z"),
        ("or try again at 11:09 PM.", "2026-12-31T23:10"),
        ("or try again at Jan 3rd, 2027 12:30 PM.", "2027-01-03T12:31"),
        ("resets 12pm (UTC)", "2026-12-31T12:01Z"),  # This very minute.
        ("Please retry in 40.5s.", "2026-12-31T12:01:00.5Z"),
        ("Your quota will reset after 2h3m4s.", "2026-12-31T14:03:24Z"),
        ("It will reset in 2 days 3 hours.", "2027-01-02T15:00:20Z"),
        ("resets 11:58am (UTC)", None),  # It has just passed.
        ("resets Dec 30, 3pm (UTC)", None),
        ("resets 3pm (Nowhere/Town)", None),
        ("resets Feb 31, 3pm", None),
        ("try again in 3 months, or try again later", None),
    ],
)
def test_a_reset_time(words, expected):
    zone = "" if expected and not expected.endswith("Z") else "Z"  # Codex's times are this machine's.
    now = datetime.fromisoformat(f"2026-12-31T12:00:20{zone}").timestamp()
    assert reset_time(words, now) == (datetime.fromisoformat(expected).timestamp() if expected else 0)


@pytest.mark.parametrize(("status", "is_used"), [("rejected", True), ("allowed_warning", False)])
def test_claude_s_exact_reset_counts_only_for_the_limit_that_was_hit(status, is_used):
    when = int(time.time()) + 500
    dialect, error = claude("No.", "rate_limit")
    meta = {"_claude/rateLimit": {"status": status, "resetsAt": when}}
    assert explain(error, dialect, PRESETS["claude"], meta).blocker.resets_at == (when if is_used else 0)


def test_a_bare_request_to_sign_in_takes_the_words_of_the_message_before_it():
    text = "Failed to authenticate. API Error: 401 The key is wrong."
    error = error_in_reply(RequestError.auth_required(), AgentError(text, shown=text))
    assert (error.words, error.shown, error.needs_sign_in) == (text, text, True)


@pytest.mark.parametrize(
    ("dialect", "updates", "is_failure"),
    [
        (Codex(), [chunk("Half", "msg_1"), THREAD_FAILED, chunk("Any words.\n\n")], True),
        (Codex(), [chunk('{"error": {"type": "a", "message": "b"}}', "msg_1")], False),
        (Codex(), [THREAD_FAILED, chunk("I went on.", "msg_1")], False),
        (Codex(), [chunk("Logged out from Codex account.")], False),
        (Claude(), [chunk("You've hit your limit", OWN_ID)], True),
        (Claude(), [chunk("You've hit your limit", "msg_1")], False),
        (Claude(), [chunk("API Error: 529", OWN_ID), {"sessionUpdate": "tool_call"}], False),
        (Claude(), [chunk("Total cost: $0", OWN_ID)], False),
        # Without pi's session file.
        (Pi(), [chunk("Half"), chunk("Retrying..."), chunk("Retry finished, resuming.")], True),
        (Pi(), [chunk("Retrying..."), chunk("Fine."), chunk("Retry finished, resuming.")], False),
    ],
)
def test_a_failure_is_told_from_an_answer(dialect, updates, is_failure, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert (dialect.hidden_failure(TurnTail(tuple(updates))) is not None) == is_failure


def test_pi_s_error_is_read_from_its_session_file_if_it_is_this_turn_s(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    record, index = tmp_path / "s.jsonl", tmp_path / ".pi/pi-acp/session-map.json"
    index.parent.mkdir(parents=True)
    index.write_text(json.dumps({"sessions": {"s": {"sessionFile": str(record)}}}))
    message = {"stopReason": "error", "errorMessage": "401: No.", "timestamp": 5000}
    record.write_text(json.dumps({"type": "message", "message": message}) + '\n{"type": "context_edit"}\n')

    assert Pi().hidden_failure(TurnTail((), "s", 4)) == AgentError("401: No.")
    assert Pi().hidden_failure(TurnTail((), "s", 6)) is None


@pytest.mark.parametrize(
    ("dialect", "text", "is_status"),
    [
        (Codex(), "Warning: Model metadata for `x` not found.\n\n", True),
        (Codex(), "*Context compacted to fit the model's context window.*\n\n", True),
        (Codex(), "Warning: this deletes the table.", False),
        (Pi(), "Retrying (attempt 1/3, waiting 2s)...", True),
        (Pi(), "Queued message (position 1).", True),
        (Pi(), "New version available: v2.0.0 (installed v1.10.0). Run: `npm i -g pi`\n", True),
        (Pi(), "Retrying the build...", False),
    ],
)
def test_status_text(dialect, text, is_status):
    assert dialect.is_status(text) == is_status


def test_the_note_on_files_names_a_whole_command_and_spares_slash_commands():
    mcp = ("/my env/python", "-m", "topicbus", "agent", "mcp")
    assert "`'/my env/python' -m topicbus agent send-file PATH`" in with_file_note("hello", mcp)
    assert with_file_note("/compact", mcp) == "/compact"
