"""A usage limit, a bill, a login or a crash pauses a workspace, and resuming reruns a turn at most once."""

import time

import pytest
from msgspec.structs import replace

from tests.leader.rig import SETTINGS, Rig
from topicbus_leader.model.pause import BACKOFF_S, MAX_CONTINUATIONS, after_blocker
from topicbus_leader.store import bindings, outbox, records
from topicbus_leader.turns import pauses
from topicbus_leader.views.activity import summarize
from topicbus_leader.workspaces.resync import mark_as_backup
from topicbus_protocol.items import Blocker, TurnOutcome

NOW = time.time()
LIMIT = Blocker("usage_limit", resets_at=NOW + 7200)
LOGIN = Blocker("credentials")


@pytest.fixture
def rig():
    rig = Rig()
    rig.now = NOW
    return rig


@pytest.fixture
def api(rig):
    return rig.workspace("api").connect()


def start(api, *prompts):
    sent = [api.say(text) for text in prompts]
    api.sync()
    api.start_turn()
    api.report()
    api.rig.send_all()
    return sent


def fail(api, blocker):
    """Fails the running turn, and returns the one message about it."""
    api.end_turn(TurnOutcome.FAILED, text="", detail="No more for now.", blocker=blocker)
    api.report()
    [message] = api.rig.send_all()
    return message


def interrupt(api):
    api.crash()
    api.report()
    return api.rig.send_all()[-1]


def labels(message):
    return [button.label for button in message.buttons]


def tap(rig, message, label):
    return rig.tap(message.buttons[labels(message).index(label)].data)


def pass_time(rig, seconds):
    rig.now = rig.now + seconds
    pauses.resume_due(rig.tx)


def summary(api):
    return summarize(api.rig.db, bindings.require(api.rig.db, api.id), NOW, online=True)


def test_a_limit_is_one_message_and_the_queue_goes_on_once_at_the_reset(rig, api):
    start(api, "a", "b", "c", "d")
    message = fail(api, LIMIT)

    assert "in 2 h 0 min. Then this turn is tried again. Keeping 3 waiting prompts." in message.text.text
    assert labels(message) == ["Resume now", "Don't resume", "Retry"]
    assert summary(api).activity == "idle" and "by a usage limit, 3 waiting" in summary(api).remark
    api.say("e")
    pass_time(rig, 7199)
    assert api.run_all() == []

    pass_time(rig, 5)
    pass_time(rig, 5)
    assert tap(rig, message, "Resume now") == "That pause is over."
    assert tap(rig, message, "Retry") == "Already queued again."
    assert api.run_all() == ["a", "b", "c", "d", "e"]


def test_a_turn_that_had_done_work_is_continued_before_even_a_prompt_that_was_moved_ahead(rig, api):
    *_, last = start(api, "a", "b", "c")
    rig.react(last, "👍")
    api.sync()
    rig.send_all()
    tap(rig, fail(api, replace(LIMIT, did_work=True)), "Resume now")
    api.sync()

    in_leader = [turn.text for turn in records.open_turns(rig.db, api.id)]
    continued, *rest = api.run_all()
    assert continued.startswith("Your last turn was cut short") and continued.endswith("\n\na")
    assert rest == ["c", "b"] and in_leader == [continued, *rest]


def test_don_t_resume_waits_for_the_user(rig, api):
    start(api, "a", "b")
    message = fail(api, LIMIT)
    tap(rig, message, "Don't resume")
    edit = outbox.first_row(rig.db, api.id).outgoing
    pass_time(rig, 9000)

    assert [button.label for button in edit.keep] == ["Resume", "Retry"]
    assert api.run_all() == [] and summary(api).activity == "needs you"
    api.say("/resume")
    assert api.run_all() == ["a", "b"]
    assert "api is not paused" in api.reply_to("/resume").text.text


def test_on_limit_wait_sets_no_time(rig, api):
    rig.settings = replace(SETTINGS, on_limit="wait")
    start(api, "a")
    message = fail(api, LIMIT)
    pass_time(rig, 9000)

    assert api.run_all() == [] and labels(message) == ["Resume", "Retry"]
    tap(rig, message, "Retry")
    assert api.run_all() == ["a"]


def test_with_no_reset_time_each_wait_is_longer_until_a_turn_gets_through(rig, api):
    waits = []

    def meet_limit():
        fail(api, Blocker("usage_limit"))
        waits.append(round(records.workspace(rig.db, api.id).pause.until - rig.now))
        pass_time(rig, waits[-1] + 1)
        start(api)

    start(api, "a")
    for _ in range(3):
        meet_limit()
    api.end_turn()
    start(api, "b")
    meet_limit()

    assert waits == [60, 300, 900, 60]


@pytest.mark.parametrize(
    ("resets_at", "failures", "until"),
    [
        (500, 1, 1000),
        (500, 2, 1300),
        (1e12, 1, 1060),
        (float("nan"), 1, 1060),
        (2000, len(BACKOFF_S) + 1, None),
    ],
)
def test_a_reset_time_that_cannot_be_right_causes_no_busy_loop_and_no_endless_wait(
    resets_at, failures, until
):
    assert after_blocker(Blocker("usage_limit", resets_at), "t", failures, 1000, waits=False).until == until


@pytest.mark.parametrize("kind", ["billing", "credentials"])
def test_writing_again_ends_such_a_pause_and_reruns_nothing(rig, api, kind):
    start(api, "a", "b")
    message = fail(api, Blocker(kind))
    pass_time(rig, 99_999)
    assert api.run_all() == [] and "until you resume or write again" in message.text.text

    api.say("a, again")
    assert api.run_all() == ["b", "a, again"]


def test_a_prompt_that_was_written_before_the_failure_showed_ends_no_pause(rig, api):
    start(api, "a")
    api.end_turn(TurnOutcome.FAILED, blocker=LOGIN)
    api.report()
    api.say("b")

    assert api.run_all() == []


def test_any_other_failure_lets_the_queue_go_on(rig, api):
    start(api, "a", "b")

    assert labels(fail(api, Blocker("a later kind"))) == ["Retry"]
    assert api.run_all() == ["b"]


def test_a_restored_backup_reruns_nothing(rig, api):
    start(api, "a")
    fail(api, LIMIT)
    mark_as_backup(rig.tx)
    pass_time(rig, 9000)
    assert records.workspace(rig.db, api.id).pause

    api.say("/resume")
    assert api.connect().run_all() == []


@pytest.mark.parametrize(("label", "count"), [("Resume", 1), ("Continue", 2)])
def test_on_interrupt_wait(rig, api, label, count):
    rig.settings = replace(SETTINGS, on_interrupt="wait")
    start(api, "a", "b")
    message = interrupt(api)
    assert api.run_all() == []

    tap(rig, message, label)
    ran = api.run_all()
    assert len(ran) == count and ran[-1] == "b"


def test_on_interrupt_continue_gives_up_on_a_turn_that_always_crashes(rig, api):
    rig.settings = replace(SETTINGS, on_interrupt="continue")
    start(api, "a", "b")
    for _ in range(MAX_CONTINUATIONS):
        assert "Queued to continue" in interrupt(api).text.text
        start(api)
        assert api.running.text.count("cut short") == 1 and api.running.text.endswith("\na")

    assert labels(interrupt(api)) == ["Resume", "Retry", "Continue"]
    assert api.run_all() == []
