"""Which of a lane's rows goes next, and which rows share a call."""

import pytest
from msgspec.structs import replace

from topicbus_leader.render.text import Text
from topicbus_leader.store import outbox
from topicbus_leader.store.outbox import CloseButtons, RowState, SendMessage
from topicbus_leader.telegram import next_row
from topicbus_leader.telegram.send_budget import Priority
from topicbus_protocol.items import Notice
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import reports


@pytest.fixture
def api(rig):
    api = rig.workspace("api").connect()
    api.say("work")
    api.sync()
    api.start_turn()
    api.report()
    rig.send_all()
    return api


def notify(api, *texts):
    for text in texts:
        reports.add(Tx(api.journal), Notice(text))
    api.report()


def calls(api):
    """Empties the lane as the sender would. Returns each call's priority, and its text or verdict."""
    made, in_a_row, rig = [], 0, api.rig
    while chosen := next_row.choose(rig.db, api.id, in_a_row):
        row = chosen.row
        if isinstance(row.outgoing, SendMessage):
            row = next_row.join_posts(rig.tx, row)
            made.append((chosen.priority, row.outgoing.text.text))
        elif not next_row.is_superseded(rig.db, row):
            made.append((chosen.priority, row.outgoing.verdict))
        outbox.remove(rig.tx, row)
        in_a_row = in_a_row + 1 if chosen.is_answer else 0
    return made


def test_posts_before_a_request_share_one_call_and_its_priority(api):
    notify(api, *map(str, range(50)))
    api.ask_approval("Deploy")
    notify(api, "later")

    posts, request, later = calls(api)
    assert posts == (Priority.REQUEST, "\n\n".join(map(str, range(50))))
    assert request[0] is Priority.REQUEST and "Deploy" in request[1]
    assert later == (Priority.POST, "later")


def test_a_race_s_card_is_up_to_date_before_the_message_that_points_to_it(rig, api):
    for ref, verdict in (("approval", "Allowed"), ("race/1", "1 of 2"), ("race/1", "2 of 2")):
        outbox.append(rig.tx, api.id, CloseButtons(ref, verdict))
    outbox.post(rig.tx, api.id, "Done")

    assert calls(api) == [(Priority.ANSWER, "2 of 2"), (Priority.ANSWER, "Done"), (Priority.EDIT, "Allowed")]


def test_a_request_lends_its_priority_to_only_a_few_messages(api):
    notify(api, *["x" * 3900] * 10)
    api.ask_approval("Deploy")
    api.report()
    assert [priority for priority, _ in calls(api)].count(Priority.REQUEST) == 4


@pytest.mark.sqlite
def test_a_backlog_of_posts_is_not_read_whole_for_each_choice(rig, api):
    notify(api, *map(str, range(500)))
    statements = []
    rig.db.set_trace_callback(statements.append)
    assert next_row.choose(rig.db, api.id, 0).priority is Priority.ANSWER
    assert len(statements) < 110


def test_a_notice_outside_a_turn_is_an_answer(rig, api):
    api.end_turn(text="")
    api.report()
    rig.send_all()
    notify(api, "Nothing was undone.")
    assert calls(api) == [(Priority.ANSWER, "Nothing was undone.")]


def test_a_long_answer_keeps_its_priority_and_an_endless_run_of_them_does_not(rig, api):
    outbox.post(rig.tx, api.id, [Text(str(part)) for part in range(12)])
    assert [priority for priority, _ in calls(api)] == [Priority.ANSWER] * 10 + [Priority.EDIT] * 2


def test_an_answer_passes_edits_and_only_the_last_edit_of_a_message_is_made(rig, api):
    for verdict in ("old", "new"):
        outbox.append(rig.tx, api.id, CloseButtons("menu", verdict))
    outbox.post(rig.tx, api.id, "answer")
    assert calls(api) == [(Priority.ANSWER, "answer"), (Priority.EDIT, "new")]


def test_an_edit_is_made_before_another_message_takes_its_ref(rig, api):
    outbox.append(rig.tx, api.id, CloseButtons("menu", "of the first"))
    outbox.post(rig.tx, api.id, "second", ref="menu")
    outbox.append(rig.tx, api.id, CloseButtons("menu", "of the second"))
    assert [text for _, text in calls(api)] == ["of the first", "second", "of the second"]


def test_a_chatty_agent_does_not_keep_buttons_open(rig, api):
    outbox.append(rig.tx, api.id, CloseButtons("request", "allowed"))
    notify(api, "post")
    assert [text for _, text in calls(api)] == ["allowed", "post"]


def test_posts_are_not_joined_across_an_answer_or_to_one_that_may_have_arrived(rig, api):
    notify(api, "maybe sent", "a", "b")
    outbox.save(rig.tx, replace(outbox.first_row(rig.db, api.id), state=RowState.SENDING))
    outbox.post(rig.tx, api.id, "answer")
    notify(api, "c", "x" * 3959)
    assert [text for _, text in calls(api)] == ["maybe sent", "a\n\nb", "answer", "c", "x" * 3959]
