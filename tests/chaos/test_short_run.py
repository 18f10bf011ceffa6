"""A short run of the fault harness."""

import pytest

from tests.chaos.harness import Chaos, schedule


@pytest.mark.timeout(300)
@pytest.mark.long
def test_the_promises_hold_under_a_short_schedule_of_faults(cluster):
    chaos = Chaos(cluster, seed=7)
    history = chaos.run(schedule(seed=7, prompts=400, kills=24))

    assert chaos.faults(history) == []
    assert sum(map(len, history.sent.values())) > 400 and chaos.kills.total() >= 24
    assert "delete" in [moment.what for moment in history.lives["churn"]]


def test_a_seed_fixes_the_schedule():
    assert schedule(1, 50, 10) == schedule(1, 50, 10) != schedule(2, 50, 10)
