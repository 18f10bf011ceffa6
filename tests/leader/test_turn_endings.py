"""What the leader makes of failed and self-started turns."""

import pytest

from topicbus_leader.store import records
from topicbus_protocol.items import StopTurn, TurnOutcome
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import turn_queue


@pytest.fixture
def api(rig):
    return rig.workspace("api").connect()


def wake(workspace):
    workspace.running = turn_queue.start_self_started(Tx(workspace.journal))
    workspace.report()


def test_a_failed_turn_is_retried_once_however_often_its_button_is_tapped(rig, api):
    api.say("fix it")
    api.sync()
    api.start_turn()
    api.end_turn(TurnOutcome.FAILED)
    api.report()
    [retry] = rig.open_buttons("retry:").values()

    assert [rig.tap(retry), rig.tap(retry)] == ["🔁 Queued to run again.", "Already queued again."]
    assert api.run_all() == ["fix it"]
    assert not rig.open_buttons("retry:")


def test_a_failed_self_started_turn_has_no_prompt_to_retry(rig, api):
    wake(api)
    api.end_turn(TurnOutcome.FAILED)
    api.report()

    assert "❌ This turn failed." in rig.texts()
    assert not rig.open_buttons("retry:")


def test_stop_names_a_self_started_turn_and_not_an_older_waiting_prompt(api):
    api.say("waiting")
    api.sync()
    wake(api)
    api.say("/stop")

    assert api.deliver() == [StopTurn(api.running.id)]


def test_a_self_started_turn_does_not_end_a_snooze(rig, api):
    api.say("/snooze")
    wake(api)
    api.end_turn()
    api.report()

    assert records.workspace(rig.db, api.id).is_snoozed(rig.tx.now)
