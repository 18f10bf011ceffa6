"""A clock that is set ahead or back, under a running leader or between two, and then put right."""

import time

import pytest

from tests.leader.rig import CONTEXT, OWNER, Rig
from topicbus_leader.model.address import Place
from topicbus_leader.process import retention
from topicbus_leader.process.clock_watch import ClockWatch
from topicbus_leader.store import bindings, bot_state, records
from topicbus_leader.telegram.client import FinishedCall
from topicbus_leader.telegram.results import CallOk
from topicbus_leader.topics import lost_topics
from topicbus_leader.topics.lost_topics import TopicCheck
from topicbus_leader.turns import pauses
from topicbus_leader.workspaces import disconnect
from topicbus_protocol.items import Blocker, TurnOutcome

HOUR, DAY = 3600, 86_400
GRACE_S = 10


class Machine:
    """Owns the true time, its clock's error, and a leader."""

    def __init__(self, monkeypatch):
        self.true_time, self.error_s, self._booted_at = 1.8e9, 0, 1.8e9
        monkeypatch.setattr(time, "time", lambda: self.true_time + self.error_s)
        monkeypatch.setattr(time, "clock_gettime", lambda _: self.true_time - self._booted_at)
        self.rig = Rig()
        self.reboot()
        self.api = self.rig.workspace("api").connect()

    def reboot(self, off_s=0, error_s=0):
        self.true_time += off_s
        self.error_s, self._booted_at = error_s, self.true_time
        self.watch = ClockWatch(GRACE_S)
        self.watch.settle(self.rig.tx, is_new_epoch=True)

    def set_clock(self, error_s):
        self.error_s = error_s
        self.watch.settle(self.rig.tx)

    def run(self, seconds=60):
        self.true_time += seconds
        while retention.prune_some(self.rig.tx, self.watch.settle(self.rig.tx), transcript_days=365):
            pass
        pauses.resume_due(self.rig.tx)

    def hear_from_telegram(self):
        self.watch.observe(FinishedCall("sendMessage", {}, CallOk({"date": int(self.true_time)}), 0, None))

    def work(self):
        """Leaves a turn, a message and a dialog."""
        self.api.say("hello")
        self.api.run_all()
        self.api.say("/disconnect")
        self.hear_from_telegram()

    @property
    def kept(self):
        return [
            self.rig.db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
            for table in ("turns", "messages", "questions")
        ]


@pytest.fixture
def machine(monkeypatch):
    return Machine(monkeypatch)


@pytest.fixture(params=["running", "restarted"])
def set_clock(request, machine):
    return machine.set_clock if request.param == "running" else lambda error_s: machine.reboot(0, error_s)


@pytest.mark.parametrize("error_s", [400 * DAY, -400 * DAY, -HOUR, -1.7e9])
def test_nothing_is_lost_from_before_or_during_the_wrong_time(machine, set_clock, error_s):
    machine.work()
    set_clock(error_s)
    machine.run()
    machine.work()
    machine.run(2 * DAY)
    machine.work()
    kept = machine.kept
    set_clock(0)
    machine.hear_from_telegram()
    machine.run()

    assert machine.kept == kept and kept[0] == 3 and min(kept) >= 3


def test_time_in_which_the_machine_was_off_counts_once_telegram_confirms_it(machine):
    machine.work()
    machine.reboot(off_s=400 * DAY)
    machine.run()
    assert all(machine.kept)

    machine.hear_from_telegram()
    machine.run()
    assert not any(machine.kept)


def test_time_in_which_a_leader_ran_counts_without_telegram(machine):
    machine.work()
    for days, has_turn in ((200, True), (200, False)):
        machine.reboot()
        machine.run(days * DAY)
        assert machine.kept == [has_turn, 0, 0]


def test_waits_that_began_under_a_clock_far_ahead_end_in_their_own_time(machine, set_clock):
    rig, api = machine.rig, machine.api
    web = rig.workspace("web").connect()
    set_clock(400 * DAY)
    api.say("hello"), api.sync(), api.start_turn()
    api.end_turn(TurnOutcome.FAILED, blocker=Blocker("usage_limit", resets_at=time.time() + HOUR))
    api.report()
    web.say("/snooze 1h")
    bot_state.save_flood_wait(rig.tx, OWNER, HOUR)
    disconnect.record_goodbye(rig.tx, web.id, "delete", GRACE_S)
    set_clock(0)

    def waits():
        is_snoozed = records.workspace(rig.db, web.id).is_snoozed(time.time())
        return [
            bool(records.workspace(rig.db, api.id).pause),
            is_snoozed,
            bot_state.flood_wait_s(rig.db, OWNER) > 0,
        ]

    assert bindings.require(rig.db, web.id).exit_due == time.time() + GRACE_S
    machine.run(HOUR - 60)
    assert waits() == [True] * 3
    machine.run(120)
    assert waits() == [False] * 3


def test_a_snooze_from_before_the_wrong_time_outlasts_it(machine, set_clock):
    machine.api.say("/snooze 1h")
    until = records.workspace(machine.rig.db, machine.api.id).snoozed_until
    set_clock(400 * DAY)
    set_clock(0)

    assert records.workspace(machine.rig.db, machine.api.id).snoozed_until == until == time.time() + HOUR


@pytest.mark.parametrize("error_s", [2 * HOUR, -400 * DAY])
def test_a_jump_neither_adds_to_the_hour_of_refusals_nor_takes_from_it(machine, set_clock, error_s):
    def is_given_up():
        seen = {TopicCheck.SEND: False, TopicCheck.NAME: False, TopicCheck.MESSAGE: True}
        return lost_topics.judge(
            machine.rig.tx, Place(OWNER, machine.api.thread_id), seen, send_was_refused=True
        )

    assert not is_given_up()
    machine.error_s = error_s  # The leader has yet to notice.
    assert not is_given_up()
    set_clock(error_s)
    machine.run(HOUR - 60)
    assert not is_given_up()
    machine.run(60)
    assert is_given_up()


def test_a_jump_ahead_does_not_cut_the_grace_before_a_topic_s_deletion(machine, set_clock):
    rig, api = machine.rig, machine.api
    disconnect.record_goodbye(rig.tx, api.id, "delete", GRACE_S)
    machine.error_s = DAY
    disconnect.run_exit_action(rig.tx, CONTEXT.home, bindings.require(rig.db, api.id))
    set_clock(DAY)

    assert bindings.require(rig.db, api.id).exit_due == time.time() + GRACE_S
