"""Small pure decisions: slots, budgets, outcomes and when a leader counts as frozen."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from topicbus_leader.model.slots import lowest_free, slot_label
from topicbus_leader.telegram.rate_limit import chat_budget
from topicbus_leader.telegram.results import (
    CallNotSent,
    CallOk,
    CallRefused,
    CallUnknown,
    ErrorKind,
    classify,
)
from topicbus_shared.process.birth import own_birth
from topicbus_shared.process.frozen_leader import SilenceTimer
from topicbus_shared.process.leader_record import LeaderRecord


def test_slots_run_from_a_to_zz_and_the_lowest_free_is_taken():
    assert [slot_label(slot) for slot in (0, 25, 26, 27, 701)] == ["A", "Z", "AA", "AB", "ZZ"]
    assert (lowest_free({0, 2}, 26), lowest_free({0, 1}, 2)) == (1, None)


@given(
    st.sampled_from([7, -1007]), st.lists(st.sampled_from([0, 0, 0, 0.3, 5, 70]), min_size=30, max_size=90)
)
def test_no_pattern_of_sends_passes_the_flood_limits(chat_id, idle_s):
    budget, now, sent = chat_budget(chat_id, None), 0.0, []
    for pause_s in idle_s:
        now += pause_s
        now += budget.wait_s(now)
        budget.spend(now)
        sent.append(now)

    assert all(later - earlier > 9.999 for earlier, later in zip(sent, sent[12:], strict=False))
    assert chat_id > 0 or all(
        later - earlier > 59.999 for earlier, later in zip(sent, sent[20:], strict=False)
    )


def test_a_hold_binds_even_with_pacing_off():
    budget = chat_budget(7, 0)
    budget.spend(0)
    assert budget.wait_s(0) == 0
    budget.hold(120)
    budget.hold(5)
    assert budget.wait_s(1) == 119


@pytest.mark.parametrize(
    ("status", "description", "why"),
    [
        (404, "Not Found", ErrorKind.BAD_TOKEN),
        (404, "Not Found: method not found", ErrorKind.OTHER),
        (403, "Forbidden: bot was kicked from the supergroup chat", ErrorKind.BLOCKED),
        (409, "Conflict: terminated by setWebhook request", ErrorKind.WEBHOOK),
        (400, "Bad Request: group chat was upgraded to a supergroup chat", ErrorKind.NO_CHAT),
        (400, "Bad Request: not enough rights to create a topic", ErrorKind.NO_RIGHTS),
        (400, "Bad Request: TOPIC_CLOSED", ErrorKind.TOPIC_CLOSED),
        (400, "Bad Request: ENTITIES_TOO_LONG", ErrorKind.OTHER),
    ],
)
def test_refusals_are_told_apart(status, description, why):
    assert classify(status, json.dumps({"ok": False, "description": description}).encode()).why is why


def test_a_long_flood_wait_is_taken_whole():
    body = b'{"ok": false, "parameters": {"retry_after": 120}}'
    assert classify(429, body).retry_after_s == 120


@given(
    st.integers(200, 599),
    st.binary() | st.sampled_from([b"[]", b'{"ok": 1}', b'{"ok": false, "parameters": 3}']),
)
def test_any_reply_is_an_outcome_and_never_a_false_success(status, body):
    outcome = classify(status, body)
    assert isinstance(outcome, CallRefused | CallUnknown) and not isinstance(outcome, CallOk | CallNotSent)


def frozen_at(probes, epoch=1, frozen_after_s=5, slept_at=None):
    silence = SilenceTimer(LeaderRecord(own_birth(), False, epoch), frozen_after_s, since=0)
    return next((now for now in probes if silence.is_frozen(now, 3600 if now == slept_at else 0)), None)


def test_a_leader_is_frozen_only_after_unbroken_silence():
    steady = [n / 4 for n in range(1, 400)]

    assert frozen_at(steady) == 5
    assert frozen_at(steady, epoch=None) == 60, "one that is starting gets longer"
    assert frozen_at(steady, frozen_after_s=0) is None
    assert frozen_at([now for now in steady if not 4 < now < 30]) == 35, "the observer stalled"
    assert frozen_at(steady, slept_at=4) == 9, "the laptop slept"


@pytest.mark.parametrize("chat_id", [7, -1007])
def test_previews_that_take_all_they_can_never_make_an_answer_wait(chat_id):
    budget, previews = chat_budget(chat_id, None), 0
    for now in range(600):
        if budget.is_ample(now, 0.6):
            budget.spend(now)
            previews += 1
        assert budget.wait_s(now) == 0
    assert previews >= 100
