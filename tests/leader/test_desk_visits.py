"""The pause of a visit to the desk, alone and beside a pause that a turn caused."""

import json
import time

import msgspec
import pytest

from tests.leader.rig import Rig
from tests.leader.test_pauses import LIMIT, LOGIN, fail, labels, pass_time, start, summary, tap
from topicbus_leader.chat import dashboard_view
from topicbus_leader.model.pause import PauseReason
from topicbus_leader.store import followers, records
from topicbus_leader.turns import desk_visits
from topicbus_protocol.messages import DeskVisit
from topicbus_shared.base.errors import Rejected
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import desk


@pytest.fixture
def rig():
    rig = Rig()
    rig.now = time.time()
    return rig


@pytest.fixture
def api(rig):
    api = rig.workspace("api").connect()
    rig.send_all()
    return api


def sit_down(api, visit_id="v1"):
    desk_visits.record(api.rig.tx, DeskVisit(visit_id, api.id))
    api.deliver()
    return api.rig.send_all()


def leave(api, visit_id="v1"):
    """As the follower reports it."""
    desk.report_end(Tx(api.journal), visit_id, "")
    api.report()
    return api.rig.texts()


def test_taking_it_back_only_asks_and_the_follower_s_report_ends_the_pause(rig, api):
    [message] = sit_down(api)
    api.say("a")
    assert (summary(api).activity, summary(api).remark) == (
        "idle",
        "paused while its session is at the desk, 1 waiting",
    )
    assert "Take back" in [button.label for button in dashboard_view.dashboard([summary(api)])[1]]
    assert labels(api.reply_to("/desk")) == ["Take back"]

    assert tap(rig, message, "Take back") == "Taking the session back from the desk."
    assert api.run_all() == [] and desk.watched(api.journal).take_back
    assert leave(api) == ["📱 The session is back from the desk. It goes on with 1 waiting prompt."]
    assert api.run_all() == ["a"] and "v1" in rig.closed_refs

    sit_down(api, "v2")
    assert tap(rig, message, "Take back") == "That visit to the desk is over."


def test_a_repeated_or_late_word_from_the_desk_changes_nothing(rig, api):
    desk_visits.record(rig.tx, DeskVisit("v0", api.id, is_over=True))
    assert sit_down(api, "v0") == []
    assert len(sit_down(api)) == 1 and sit_down(api) == []

    sit_down(api, "v2")
    desk_visits.record(rig.tx, DeskVisit("v1", api.id, is_over=True))
    assert records.workspace(rig.db, api.id).pause.desk_visit == "v2" and "v1" in rig.closed_refs
    assert sit_down(api, "v1") == [] and leave(api, "v2") and sit_down(api, "v2") == []


def test_a_workspace_that_is_deleted_and_opened_again_shows_the_visit_once_more(rig, api):
    sit_down(api)
    tap(rig, api.reply_to("/delete"), "Delete")
    with pytest.raises(Rejected):
        sit_down(api)
    api.say_goodbye(), api.connect(), rig.send_all()

    assert [labels(message) for message in sit_down(api)] == [["Take back"]]


@pytest.mark.parametrize("desk_is_first", [False, True])
def test_a_usage_limit_outlasts_a_visit(rig, api, desk_is_first):
    start(api, "a", "b")
    if desk_is_first:
        sit_down(api)
    assert labels(fail(api, LIMIT)) == ["Resume now", "Don't resume", "Retry"]
    sit_down(api)

    assert "still paused until" in leave(api)[0] and api.run_all() == []
    pass_time(rig, 9000)
    assert api.run_all() == ["a", "b"]


@pytest.mark.parametrize("ending", ["time", "Resume now", "Retry"])
def test_a_visit_outlasts_a_usage_limit_and_the_turn_runs_again_once(rig, api, ending):
    start(api, "a", "b")
    message = fail(api, LIMIT)
    sit_down(api)
    if ending != "time":
        tap(rig, message, ending)
    pass_time(rig, 9000)

    assert api.run_all() == []
    leave(api)
    assert api.run_all() == ["a", "b"]


def test_a_prompt_ends_a_pause_for_credentials_but_not_the_visit(rig, api):
    start(api, "a")
    fail(api, LOGIN)
    sit_down(api)
    api.say("b")

    assert api.run_all() == []
    leave(api)
    assert api.run_all() == ["b"]


def test_the_stored_pause_has_only_a_reason_that_older_leaders_know(rig, api):
    sit_down(api)
    pause = records.workspace(rig.db, api.id).pause

    assert json.loads(msgspec.json.encode(pause))["reason"] == "interrupted"
    assert pause.shown_reason == "desk" and "desk" not in list(PauseReason)


@pytest.mark.parametrize(
    ("name", "argument"), [("Bob's app", "'Bob'\"'\"'s app'"), ("A", None), ("-x", None)], ids=str
)
def test_the_command_names_the_workspace_so_that_no_other_is_found(rig, api, name, argument):
    other = rig.workspace(name).connect()
    process = msgspec.structs.replace(other.record.process, desk_command="topicbus desk")
    followers.record_process(rig.tx, other.id, process)

    assert f"\ntopicbus desk {argument or other.id}\n" in other.reply_to("/desk").text.text
