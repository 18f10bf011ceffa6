"""Who gets a workspace when a follower registers while another is still connected."""

import pytest

from topicbus_leader.workspaces.takeover import Incumbent, Takeover, judge
from topicbus_protocol.items import BirthIdentity
from topicbus_protocol.messages import JournalPosition, Register
from topicbus_shared.process.birth import Liveness


def follower(pid, journal="j", deliveries=5, reports=5):
    position = JournalPosition(journal, "", deliveries, 0, reports)
    return Register("", frozenset(), "/", "api", "/", BirthIdentity("", "", "", pid, 0), position)


@pytest.mark.parametrize(
    ("state", "newcomer", "verdict"),
    [
        (Liveness.DEAD, follower(2, "other", 0, 0), Takeover.ALLOWED),
        (Liveness.DEAD, follower(2, deliveries=0), Takeover.ALLOWED),
        (Liveness.ALIVE, follower(1, deliveries=0), Takeover.ALLOWED),
        (Liveness.ALIVE, follower(2), Takeover.REJECTED),
        (Liveness.ALIVE, follower(2, "other"), Takeover.REJECTED),
        (Liveness.UNVERIFIABLE, follower(1), Takeover.ALLOWED),
        (Liveness.UNVERIFIABLE, follower(1, "other"), Takeover.ALLOWED),
        (Liveness.UNVERIFIABLE, follower(2, "other"), Takeover.REJECTED),
        (Liveness.UNVERIFIABLE, follower(2), Takeover.ALLOWED),
        (Liveness.UNVERIFIABLE, follower(2, deliveries=6, reports=6), Takeover.ALLOWED),
        (Liveness.UNVERIFIABLE, follower(2, deliveries=4), Takeover.ONLY_IF_SILENT),
        (Liveness.UNVERIFIABLE, follower(2, reports=4), Takeover.ONLY_IF_SILENT),
        (Liveness.UNVERIFIABLE, follower(1, reports=4), Takeover.ONLY_IF_SILENT),
    ],
)
def test_the_verdict(state, newcomer, verdict):
    assert judge(Incumbent.of(follower(1)), state, newcomer) is verdict


def test_restarts_and_reconnections_are_trusted_but_not_a_follower_that_was_replaced():
    incumbent = Incumbent.of(follower(1))
    for pid in (2, 2, 2, 3, 4):
        assert judge(incumbent, Liveness.UNVERIFIABLE, follower(pid)) is Takeover.ALLOWED
        incumbent = Incumbent.of(follower(pid), incumbent)

    verdicts = {judge(incumbent, Liveness.UNVERIFIABLE, follower(pid)) for pid in (1, 2, 3)}
    assert verdicts == {Takeover.ONLY_IF_SILENT}


def test_a_rival_gains_nothing_by_restarting():
    incumbent = Incumbent.of(follower(1))
    incumbent.has_rival = True

    assert judge(incumbent, Liveness.UNVERIFIABLE, follower(9)) is Takeover.ONLY_IF_SILENT
    assert judge(incumbent, Liveness.UNVERIFIABLE, follower(1)) is Takeover.ALLOWED
