"""A few seconds of `python -m tests.power`."""

import contextlib

import pytest

from tests.power.disk import Loss
from tests.power.machine import Machine
from tests.power.story import Story, Violation
from tests.support import warm


@pytest.mark.long
def test_nothing_is_lost_or_broken_unless_syncs_are_off(shim, tmp_path_factory):
    """One test, so that both machines share the cost of a warm server."""
    with warm.server(LD_PRELOAD=str(shim)) as server:
        with contextlib.closing(Machine(tmp_path_factory.mktemp("power"), shim, server)) as machine:
            story = Story(machine, seed=1)
            story.run(["prompts", "file", "undo"])
        assert {cut.loss for cut in story.cuts} == set(Loss)

        careless = Machine(tmp_path_factory.mktemp("power"), shim, server, syncs=False)
        with contextlib.closing(careless), pytest.raises(Violation, match="topics for"):
            Story(careless, seed=1, losses=[Loss.ALL]).run(["prompts"])
