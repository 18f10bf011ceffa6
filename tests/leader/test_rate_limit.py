"""A chat's send budget keeps inside Telegram's flood limits."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from topicbus_leader.telegram.rate_limit import chat_budget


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


def test_a_flood_wait_binds_even_with_pacing_off():
    budget = chat_budget(7, 0)
    budget.spend(0)
    assert budget.wait_s(0) == 0
    budget.block(120)
    budget.block(5)
    assert budget.wait_s(1) == 119


@pytest.mark.parametrize("chat_id", [7, -1007])
def test_previews_that_take_all_they_can_never_make_an_answer_wait(chat_id):
    budget, previews = chat_budget(chat_id, None), 0
    for now in range(600):
        if budget.has_spare(now, 0.6):
            budget.spend(now)
            previews += 1
        assert budget.wait_s(now) == 0
    assert previews >= 100
