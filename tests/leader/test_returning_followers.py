"""Whether the leader expects a supervisor to bring back a follower of its config."""

import pytest

from tests.leader.rig import SETTINGS, UNVERIFIABLE
from topicbus_leader.bus import follower_connections
from topicbus_leader.store import assignments, followers, supervisors
from topicbus_leader.workspaces import admission, disconnect
from topicbus_leader.workspaces.recovery import is_about_to_return
from topicbus_protocol import capabilities
from topicbus_protocol.messages import JournalPosition, Register, Supervise


def drained(rig, machine, *, is_supervised=True):
    """Returns the id of a workspace whose follower has just left without a goodbye."""
    supervisors.go_online(rig.tx, machine, Supervise("build", 1))
    workspace_id, position = assignments.id_of(machine, "/api", "api"), JournalPosition("j", "", 0, 0, 0)
    request = Register(
        "", capabilities.SUPPORTED, "/api", "api", "/api", UNVERIFIABLE, position, is_supervised=is_supervised
    )
    admission.admit(rig.tx, SETTINGS, workspace_id, request, machine)
    follower_connections.register(rig.tx, workspace_id, request)
    followers.go_offline(rig.tx, workspace_id)
    return workspace_id


@pytest.mark.parametrize("machine", ["", "laptop"])
def test_it_is_expected_for_a_while_as_long_as_its_supervisor_is_there(rig, machine):
    api, now = drained(rig, machine), rig.tx.now
    assert is_about_to_return(rig.db, api, now + 20) and not is_about_to_return(rig.db, api, now + 40)

    supervisors.go_offline(rig.tx, machine)
    assert is_about_to_return(rig.db, api, now + 5) and not is_about_to_return(rig.db, api, now + 20)


def test_one_that_said_goodbye_or_was_started_by_hand_is_not(rig):
    by_hand, left = drained(rig, "", is_supervised=False), drained(rig, "laptop")
    disconnect.record_goodbye(rig.tx, left, "keep", grace_s=10)

    assert not any(is_about_to_return(rig.db, each, rig.tx.now) for each in (by_hand, left))
