"""A short run of the fault harness."""

import pytest

from tests.chaos import summary
from tests.chaos.harness import Chaos, schedule
from tests.chaos.user import SCENES


@pytest.mark.timeout(300)
@pytest.mark.long
def test_the_promises_hold_under_a_short_schedule_of_faults(cluster):
    chaos = Chaos(cluster, seed=7)
    history = chaos.run(schedule(seed=7, prompts=200, kills=16))

    assert chaos.faults(history) == []
    figures = summary.figures(chaos, history)
    assert figures["in all"]["prompts"] > 200 and figures["in all"]["kills"] == 16
    assert figures["cleanup"]["calls to delete a topic"] and figures["checkpoints"]["undone"]
    assert figures["over TCP"]["prompts"] and figures["agents' turns"]["answered"]
    assert figures["schedules"]["occurrences queued"] and figures["schedules"]["removed"]


def test_a_seed_fixes_the_schedule():
    assert schedule(1, 50, 10) == schedule(1, 50, 10) != schedule(2, 50, 10)


def test_a_short_schedule_has_every_scene():
    assert {arguments[1] for _, action, arguments in schedule(1, 0, 16) if action == "scene"} == set(SCENES)
