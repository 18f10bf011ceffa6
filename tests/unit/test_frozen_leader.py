"""When a silent leader counts as frozen."""

from topicbus_shared.process.birth import own_birth
from topicbus_shared.process.frozen_leader import SilenceTimer
from topicbus_shared.process.leader_record import LeaderRecord


def frozen_at(probes, epoch=1, frozen_after_s=5, slept_at=None):
    silence = SilenceTimer(LeaderRecord(own_birth(), False, epoch), frozen_after_s, since=0)
    return next((now for now in probes if silence.is_frozen(now, 3600 if now == slept_at else 0)), None)


def test_a_leader_is_frozen_only_after_unbroken_silence():
    steady = [n / 4 for n in range(1, 400)]

    assert frozen_at(steady) == 5
    assert frozen_at(steady, epoch=None) == 60, "one that is starting gets longer"
    assert frozen_at(steady, frozen_after_s=0) is None
    assert frozen_at([now for now in steady if not 4 < now < 30]) == 35, "the observer stalled"
    assert frozen_at(steady, slept_at=4) == 9, "the laptop slept"
