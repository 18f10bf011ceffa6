"""A chat's send budget keeps inside Telegram's flood limits, and goes to the most urgent call."""

from collections import defaultdict
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from topicbus_leader.telegram.send_budget import Priority, WaitingCall, chat_budget

PRIVATE, GROUP = 7, -1007
TICK_S = 0.25


def run(chat_id, seconds, *, always=(), arrivals=()):
    """Plays callers against a budget. Returns each call made, as (time, wait), by priority.

    Each of `always` asks again as soon as it is served. Each of `arrivals` is a time and a priority.
    """
    budget, made = chat_budget(chat_id, None), defaultdict(list)
    repeating = {WaitingCall(priority, 0) for priority in always}
    waiting, later = list(repeating), sorted(arrivals)
    for tick in range(int(seconds / TICK_S)):
        now = tick * TICK_S
        while later and later[0][0] <= now:
            waiting.append(WaitingCall(later.pop(0)[1], now))
        while call := budget.take(waiting, now):
            waiting.remove(call)
            made[call.priority].append((now, now - call.since))
            if call in repeating:
                waiting.append(again := WaitingCall(call.priority, now))
                repeating.add(again)
    return made


def longest_wait_s(calls):
    return max(wait_s for _, wait_s in calls)


@settings(max_examples=25)
@given(
    st.sampled_from([PRIVATE, GROUP]),
    st.lists(st.sampled_from(Priority), max_size=3),
    st.lists(st.tuples(st.integers(0, 130), st.sampled_from(Priority)), max_size=40),
)
def test_no_pattern_of_calls_passes_the_flood_limits(chat_id, always, arrivals):
    made = run(chat_id, 150, always=always, arrivals=arrivals)
    times = sorted(at for calls in made.values() for at, _ in calls)
    assert all(later - earlier > 5 for earlier, later in zip(times, times[5:], strict=False))
    assert chat_id == PRIVATE or all(b - a > 60 for a, b in zip(times, times[20:], strict=False))


def test_calls_that_wait_together_go_in_order_of_priority_and_then_age():
    budget = chat_budget(PRIVATE, 0)
    calls = [WaitingCall(priority, since) for priority in Priority for since in (0, 0.01)]
    waiting, taken = calls[::-1], []
    while call := budget.take(waiting, 0.02):
        waiting.remove(call)
        taken.append(call)
    assert taken == calls


@pytest.mark.parametrize("chat_id", [PRIVATE, GROUP])
@pytest.mark.parametrize("greedy", [Priority.REQUEST, Priority.ANSWER, Priority.ATTENTION, Priority.POST])
def test_no_priority_starves(chat_id, greedy):
    made = run(chat_id, 700, always=[greedy, greedy], arrivals=[(1, priority) for priority in Priority])
    assert set(made) == set(Priority)


def test_a_busy_private_chat_has_room_for_requests_the_dashboard_and_every_preview():
    asks = [(at + 0.25 * (at % 7), Priority.REQUEST) for at in range(20, 290, 6)]
    news = [(at, Priority.ATTENTION) for at, _ in asks] + [(at + 5, Priority.EDIT) for at, _ in asks]
    made = run(PRIVATE, 300, always=[Priority.POST, *[Priority.PREVIEW] * 10], arrivals=asks + news)

    assert len(made[Priority.REQUEST]) == len(asks) and longest_wait_s(made[Priority.REQUEST]) <= 2
    assert longest_wait_s(made[Priority.ATTENTION]) <= 5 and longest_wait_s(made[Priority.EDIT]) <= 15
    assert longest_wait_s(made[Priority.PREVIEW]) <= 30
    assert max(b[0] - a[0] for a, b in pairwise(made[Priority.POST])) <= 30


@pytest.mark.parametrize("chat_id", [PRIVATE, GROUP])
def test_a_preview_that_takes_all_it_can_never_makes_an_answer_wait(chat_id):
    answers = [(at, Priority.ANSWER) for at in range(0, 300, 23)]
    made = run(chat_id, 300, always=[Priority.PREVIEW], arrivals=answers)
    assert longest_wait_s(made[Priority.ANSWER]) <= TICK_S
    assert longest_wait_s(made[Priority.PREVIEW]) <= 20


def test_a_flood_wait_binds_even_with_pacing_off_and_only_its_priorities():
    budget = chat_budget(PRIVATE, 0)
    budget.block([Priority.PROBE], 120)
    budget.block([Priority.PROBE], 5)
    probe, answer = WaitingCall(Priority.PROBE, -999), WaitingCall(Priority.ANSWER, 0)
    assert budget.take([probe, answer], 1) is answer
    assert budget.take([probe], 119) is None
    assert budget.take([probe], 120) is probe
