"""Which workspace gives up its slot when all are taken."""

from msgspec.structs import replace

from topicbus_leader.topics.evidence import Check, Evidence, Protection
from topicbus_leader.topics.slot_eviction import choose_slot

PROTECTED, UNKNOWN = Check(Protection.PROTECTED, "needed"), Check(Protection.UNKNOWN, "unsure")


def test_eviction_takes_the_longest_inactive_then_the_lower_slot_then_a_dead_follower_s_queue():
    abandoned = Evidence(work=PROTECTED, inactive_since=1, is_abandoned=True)
    found = {
        0: Evidence(inactive_since=9),
        2: Evidence(inactive_since=5),
        1: Evidence(inactive_since=5),
        3: abandoned,
    }
    assert choose_slot(found) == 1

    blocked = [
        Evidence(follower=PROTECTED),
        Evidence(follower=UNKNOWN),
        Evidence(work=UNKNOWN, inactive_since=0),
        Evidence(work=PROTECTED, inactive_since=0),
        replace(abandoned, sends=PROTECTED),
    ]
    assert choose_slot(dict(enumerate(blocked))) is None
    assert choose_slot(dict(enumerate([*blocked, abandoned]))) == 5
