"""The pure decisions about topics: rotation, the reconciler's plan, and titles."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from topicbus_leader.model.address import Place
from topicbus_leader.model.titles import TitleSource, tidy, titles
from topicbus_leader.store.bindings import Binding
from topicbus_leader.store.fences import Fence
from topicbus_leader.store.orphan_topics import OrphanTopic
from topicbus_leader.topics.evidence import Check, Evidence, Protection
from topicbus_leader.topics.reconciler_plan import BindingFacts, Facts, is_current, plan
from topicbus_leader.topics.slot_eviction import pick_victim

PROTECTED, UNKNOWN = Check(Protection.PROTECTED, "needed"), Check(Protection.UNKNOWN, "unsure")
NOW = 10_000.0
HOME = Place(-7, 50)
BINDING = Binding("w", 0, 1, 0.0, "api", -7, 50, 0.0, False, False, False, False, None, None, None)
STRAY = OrphanTopic(-7, 51, "w", "api", 0.0, False, False, None, False)
FENCE = Fence(1, "review", "w", "A", "api", -7, 50, True, False, "fenced", NOW, "", None)
INACTIVE = Evidence(inactive_since=1.0)


def test_rotation_takes_the_longest_inactive_then_the_lower_slot_then_a_dead_owner_s_queue():
    abandoned = Evidence(work=PROTECTED, inactive_since=1, is_abandoned=True)
    found = {
        0: Evidence(inactive_since=9),
        2: Evidence(inactive_since=5),
        1: Evidence(inactive_since=5),
        3: abandoned,
    }
    assert pick_victim(found) == 1

    blocked = [
        Evidence(owner=PROTECTED),
        Evidence(owner=UNKNOWN),
        Evidence(work=UNKNOWN, inactive_since=0),
        Evidence(work=PROTECTED, inactive_since=0),
        replace(abandoned, sends=PROTECTED),
    ]
    assert pick_victim(dict(enumerate(blocked))) is None
    assert pick_victim(dict(enumerate([*blocked, abandoned]))) == 5


def planned(record=None, binding=None, **world):
    whole = BindingFacts(replace(BINDING, **binding or {}), "api")
    phase, actions = plan(
        Facts(1, NOW, records=[replace(whole, **record or {})], **{"probe_after_s": 0} | world)
    )
    return phase, [action.verb for action in actions]


LEAVING = {"on_exit": "delete", "exit_due": NOW}
UNMADE = {"thread_id": None, "topic_since": None}


@pytest.mark.parametrize(
    ("facts", "phase", "verbs"),
    [
        ({"record": {"evidence": INACTIVE}}, "stable", []),
        ({"record": {"wanted_title": "new"}}, "sync required", ["rename"]),
        ({"record": {"wanted_title": "new"}, "fences": [FENCE]}, "cleanup required", []),
        ({"record": {"wanted_title": "new"}, "has_topics": False}, "stable", []),
        ({"binding": {"closed": True}}, "stable", []),
        ({"binding": {"wish": "reopen"}}, "sync required", ["reopen"]),
        ({"binding": {"thread_id": None}}, "stable", []),
        ({"binding": {"thread_id": None}, "record": {"online": True}}, "provisioning", ["provision"]),
        ({"binding": {"thread_id": None, "creating": True}, "record": {"online": True}}, "provisioning", []),
        (
            {"binding": UNMADE, "record": {"is_unused": True, "unsent": True, "evidence": INACTIVE}},
            "provisioning",
            ["undo creation"],
        ),
        (
            {
                "binding": UNMADE | {"since": NOW},
                "record": {"is_unused": True, "unsent": True, "evidence": INACTIVE},
            },
            "provisioning",
            [],
        ),
        ({"binding": LEAVING, "record": {"evidence": INACTIVE}}, "cleanup required", ["leave"]),
        (
            {"binding": LEAVING | {"exit_due": NOW + 1}, "record": {"evidence": INACTIVE}},
            "cleanup required",
            [],
        ),
        ({"binding": LEAVING, "record": {"evidence": Evidence(owner=UNKNOWN)}}, "cleanup required", []),
        ({"strays": [replace(STRAY, is_twin=True)]}, "cleanup required", ["delete twin"]),
        ({"strays": [replace(STRAY, is_twin=True, since=NOW - 29)]}, "cleanup required", []),
        ({"strays": [replace(STRAY, is_twin=True, thread_id=50)]}, "cleanup required", []),
        ({"strays": [replace(STRAY, to_close=True)]}, "sync required", ["close"]),
        ({"strays": [replace(STRAY, to_close=True, awaited_delivery=3)]}, "stable", []),
        ({"probe_after_s": 60}, "stable", ["probe"]),
        ({"probe_after_s": 60, "binding": {"topic_since": NOW - 29}}, "stable", []),
        ({"probe_after_s": 60, "record": {"unsent": True}}, "stable", []),
        ({"probe_after_s": 60, "seen_s_ago": {HOME: 61}}, "stable", []),
        ({"probe_after_s": 60, "seen_s_ago": {HOME: 61}, "record": {"online": True}}, "stable", ["probe"]),
    ],
)
def test_the_plan(facts, phase, verbs):
    assert planned(**facts) == (phase, verbs)


def test_an_action_is_dropped_once_its_epoch_or_its_binding_is_old():
    _, [rename] = plan(Facts(1, NOW, records=[BindingFacts(BINDING, "new")], probe_after_s=0))

    assert is_current(rename, 1, BINDING)
    assert not any(
        is_current(rename, *now) for now in ((2, BINDING), (1, replace(BINDING, revision=2)), (1, None))
    )


@pytest.mark.parametrize(
    ("style", "expected"),
    [
        ("name", ["api", "api (B)", "review", "webApp-v2", "Mine"]),
        ("letter", ["A", "B", "C", "D", "Mine"]),
        ("snake", ["shop_api", "blog_api", "blog_api_review", "web_app_v2", "Mine"]),
        ("title", ["Shop Api", "Blog Api", "Blog Api Review", "Web App V2", "Mine"]),
    ],
)
def test_title_styles(style, expected):
    subjects = [
        TitleSource("A", "api", "/src/shop/api"),
        TitleSource("B", "api", "/src/blog/api"),
        TitleSource("C", "review", "/src/blog/api"),
        TitleSource("D", "webApp-v2", "/src/webApp-v2"),
        TitleSource("E", "docs", "/src/docs", chosen="Mine"),
    ]
    assert titles(subjects, style) == expected


paths = st.lists(st.sampled_from(["a", "b", "_", "é x", "y" * 200]), max_size=3).map(
    lambda parts: "/" + "/".join(parts)
)


@given(
    st.lists(st.tuples(st.sampled_from(["a", "b", " "]), paths), max_size=8),
    st.sampled_from(["name", "snake", "title"]),
)
def test_titles_are_distinct_and_as_telegram_would_write_them(workspaces, style):
    found = titles([TitleSource("STUVWXYZ"[index], *each) for index, each in enumerate(workspaces)], style)

    assert len(set(found)) == len(found)
    assert all(title and title == tidy(title) for title in found)
