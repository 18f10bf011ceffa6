"""A race in which the leader dies."""

from tests.chaos.scenarios import UNCHECKED
from tests.support import machine
from tests.support.racing import card_in, entrant_of


def racing(rig):
    """Each entrant gets the prompt once, and the user hears that the race is decided."""
    cluster = rig.cluster
    rig.lead()
    env = machine.set_up(cluster, "api", agents=("one", "two"))
    api = cluster.workspace("api", "--agent", "one", "--allow-branch", directory="code/api").start(**env)
    api.say("/race one two: hello")
    rig.until(lambda: rig.crashed and api.saying("The race has finished"))
    rig.until(lambda: "2 of 2 done" in card_in(api).text)
    assert [entrant_of(cluster, agent).started for agent in ("one", "two")] == [["hello"], ["hello"]]
    return UNCHECKED
