"""The checks of a `Story`, one module for each feature. They hold however the features interleave.

Each module has `violations`, and `tally`, which counts what the story really exercised.
"""

from collections import Counter

from tests.chaos.checks import (
    approvals,
    checkpoints,
    files,
    orders,
    pauses,
    schedules,
    self_started,
    steering,
    turns,
)

_FEATURES = (turns, approvals, steering, pauses, self_started, files, orders, checkpoints, schedules)


def violations(story):
    return [found for feature in _FEATURES for found in feature.violations(story)]


def tally(stories):
    """For each feature's name, its counts over all the stories."""
    totals = {feature.NAME: Counter() for feature in _FEATURES}
    for story in stories:
        for feature in _FEATURES:
            totals[feature.NAME].update(feature.tally(story))
    return totals
