"""A schedule whose leader dies."""

import json

from tests.chaos.scenarios import UNCHECKED


def scheduling(rig):
    """The schedule is added once, and its prompt runs once."""
    rig.lead()
    api = rig.follow("api")
    rig.run("schedule", "add", "api", "hello", "--at", "0s")
    rig.until(lambda: rig.crashed and api.saying("echo: hello"))
    assert json.loads(rig.cluster.ok("schedule", "list", "--json")) == []
    api.say("last")
    rig.until(lambda: api.saying("echo: last"))
    assert api.started == ["hello", "last"]
    return UNCHECKED
