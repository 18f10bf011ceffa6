"""Python runs this in each process that a test starts, promoted leaders included."""

import os
import sys

if name := os.environ.get("TEST_LAG"):
    import lag

    lag.slow_process(name, sys.orig_argv)

if os.environ.get("TEST_SHORT_INTERVALS") and "leader" in sys.orig_argv:
    import short_intervals

    short_intervals.allow()

if os.environ.get("TEST_HIDE_ENVIRONMENTS") and {"leader", "follow"} & set(sys.orig_argv):
    import hidden_environments

    hidden_environments.emulate()
