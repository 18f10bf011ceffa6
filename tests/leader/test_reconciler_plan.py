"""Which actions the reconciler plans from the facts."""

import pytest
from msgspec.structs import replace

from topicbus_leader.model.address import Place
from topicbus_leader.store.bindings import Binding, ExitAction, PendingCall
from topicbus_leader.store.fences import Fence, FencePhase
from topicbus_leader.store.orphan_topics import OrphanTopic
from topicbus_leader.topics.evidence import Check, Evidence, Protection
from topicbus_leader.topics.reconciler_plan import (
    BindingFacts,
    Facts,
    is_current,
    plan,
)

UNKNOWN = Check(Protection.UNKNOWN, "unsure")
NOW = 10_000.0
HOME = Place(-7, 50)
BINDING = Binding("w", 0, 1, 0.0, "api", -7, 50, 0.0, False, False, False, False, None, None, None)
ORPHAN = OrphanTopic(-7, 51, "w", "api", 0.0, False, False, None, False)
FENCE = Fence(1, "review", "w", "A", "api", -7, 50, True, False, FencePhase.FENCED, NOW, "", None)
INACTIVE = Evidence(inactive_since=1.0)


def planned(record=None, binding=None, **facts):
    whole = BindingFacts(replace(BINDING, **binding or {}), "api")
    phase, actions = plan(
        Facts(1, NOW, bindings=[replace(whole, **record or {})], **{"probe_after_s": 0} | facts)
    )
    return phase, [action.kind for action in actions]


LEAVING = {"on_exit": ExitAction.DELETE, "exit_due": NOW}
UNMADE = {"thread_id": None, "topic_since": None}


@pytest.mark.parametrize(
    ("facts", "phase", "kinds"),
    [
        ({"record": {"evidence": INACTIVE}}, "stable", []),
        ({"record": {"wanted_title": "new"}}, "sync required", ["rename"]),
        ({"record": {"wanted_title": "new"}, "fences": [FENCE]}, "cleanup required", []),
        ({"record": {"wanted_title": "new"}, "has_topics": False}, "stable", []),
        ({"binding": {"closed": True}}, "stable", []),
        ({"binding": {"pending_call": PendingCall.REOPEN}}, "sync required", ["reopen"]),
        ({"binding": {"thread_id": None}}, "stable", []),
        ({"binding": {"thread_id": None}, "record": {"online": True}}, "provisioning", ["provision"]),
        ({"binding": {"thread_id": None, "creating": True}, "record": {"online": True}}, "provisioning", []),
        (
            {"binding": UNMADE, "record": {"is_unused": True, "has_unsent": True, "evidence": INACTIVE}},
            "provisioning",
            ["undo creation"],
        ),
        (
            {
                "binding": UNMADE | {"bound_at": NOW},
                "record": {"is_unused": True, "has_unsent": True, "evidence": INACTIVE},
            },
            "provisioning",
            [],
        ),
        ({"binding": LEAVING, "record": {"evidence": INACTIVE}}, "cleanup required", ["run exit action"]),
        (
            {"binding": LEAVING | {"exit_due": NOW + 1}, "record": {"evidence": INACTIVE}},
            "cleanup required",
            [],
        ),
        ({"binding": LEAVING, "record": {"evidence": Evidence(follower=UNKNOWN)}}, "cleanup required", []),
        ({"orphans": [replace(ORPHAN, is_duplicate=True)]}, "cleanup required", ["delete duplicate"]),
        ({"orphans": [replace(ORPHAN, is_duplicate=True, created_at=NOW - 29)]}, "cleanup required", []),
        ({"orphans": [replace(ORPHAN, is_duplicate=True, thread_id=50)]}, "cleanup required", []),
        ({"orphans": [replace(ORPHAN, to_close=True)]}, "sync required", ["close"]),
        ({"orphans": [replace(ORPHAN, to_close=True, awaited_delivery=3)]}, "stable", []),
        ({"probe_after_s": 60}, "stable", ["probe"]),
        ({"probe_after_s": 60, "binding": {"topic_since": NOW - 29}}, "stable", []),
        ({"probe_after_s": 60, "record": {"has_unsent": True}}, "stable", []),
        ({"probe_after_s": 60, "probed_s_ago": {HOME: 61}}, "stable", []),
        ({"probe_after_s": 60, "probed_s_ago": {HOME: 61}, "record": {"online": True}}, "stable", ["probe"]),
    ],
)
def test_the_plan(facts, phase, kinds):
    assert planned(**facts) == (phase, kinds)


def test_an_action_is_dropped_once_its_epoch_or_its_binding_is_old():
    _, [rename] = plan(Facts(1, NOW, bindings=[BindingFacts(BINDING, "new")], probe_after_s=0))

    assert is_current(rename, 1, BINDING)
    assert not any(
        is_current(rename, *now) for now in ((2, BINDING), (1, replace(BINDING, revision=2)), (1, None))
    )
