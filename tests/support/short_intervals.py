"""Lets a schedule repeat every second, so that a short run of faults meets many of its occurrences."""

import importlib


def allow():
    importlib.import_module("topicbus_leader.model.timing_words").MIN_INTERVAL_S = 1
