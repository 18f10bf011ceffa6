"""A request that its follower allowed is in the history and counted in the answer, and disturbs nobody."""

import pytest

from topicbus_leader.bus.event_stream import read_page
from topicbus_leader.store import approval_records, records
from topicbus_leader.turns import approvals
from topicbus_leader.views import transcript
from topicbus_protocol.items import AllowedUnasked, ApprovalAsked, Option, TurnOutcome
from topicbus_protocol.messages import Watch
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import reports, turn_queue


@pytest.fixture
def api(rig):
    """A workspace in the middle of a turn."""
    api = rig.workspace("api").connect()
    api.say("work")
    api.sync()
    api.start_turn()
    api.report()
    rig.send_all()
    return api


def allow(api, request_id):
    asked = ApprovalAsked(request_id, api.running.id, "Run", (Option("yes", "Allow"),), f"make {request_id}")
    turn_queue.count_unasked(Tx(api.journal), api.running.id)
    reports.add(Tx(api.journal), AllowedUnasked(asked))
    api.report()


def past_approvals(api):
    [exchange] = transcript.exchanges(api.rig.db, api.id)
    return [(each.state, each.answer, each.unasked) for each in exchange.approvals]


def test_the_chat_gets_only_the_answer_and_the_history_has_each(rig, api):
    allow(api, "a"), allow(api, "b")
    api.end_turn()
    api.report()

    assert rig.texts() == ["done\n\nAllowed 2 requests without asking."]
    assert past_approvals(api) == [("answered", "✅ Allowed without asking", True)] * 2
    rig.tap(api.reply_to("/history").buttons[0].data)
    assert "Allowed without asking:\n• Run · make a\n• Run · make b" in rig.texts()[0]


@pytest.mark.parametrize("outcome", ["answered", "failed", "stopped", "interrupted"])
def test_a_turn_without_an_answer_gives_the_count_once(rig, api, outcome):
    allow(api, "a")
    api.end_turn(TurnOutcome(outcome), text="")
    api.report()

    [text] = rig.texts()
    assert text.count("Allowed 1 request without asking.") == 1


def test_one_that_was_open_loses_its_buttons(rig, api):
    api.ask_approval("a")
    api.report()
    assert rig.open_buttons("choose")
    allow(api, "a")

    assert not rig.open_buttons("choose")
    assert past_approvals(api) == [("answered", "✅ Allowed without asking", True)]


def test_an_answer_that_came_too_late_does_not_hide_that_it_was_allowed(rig, api):
    api.ask_approval("a", options=(Option("no", "Reject", "reject_once"),))
    api.report()
    approvals.answer(rig.tx, approval_records.open_in(rig.db, api.id)[0].id, 0)
    allow(api, "a")

    assert [answer for _, answer, _ in past_approvals(api)] == ["🚫 Reject", "✅ Allowed without asking"]


def test_it_ends_no_snooze_and_asks_no_watcher(rig, api):
    api.say("/snooze 2h")
    snoozed = records.workspace(rig.db, api.id)
    cursor = read_page(rig.db, Watch(), api.id).cursor
    allow(api, "a")

    assert snoozed.snoozed_until and records.workspace(rig.db, api.id) == snoozed
    events = read_page(rig.db, Watch(after=cursor), api.id).events
    assert [event.type for event in events] == ["request.allowed", "request.closed"]
