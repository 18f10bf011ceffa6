"""A usage limit, a bill, a login or a crash pauses a workspace, and resuming reruns a turn at most once."""

import time

import pytest
from msgspec.structs import replace

from tests.leader.rig import SETTINGS, Rig
from topicbus_leader.model.pause import BACKOFF_S, MAX_CONTINUATIONS, after_blocker
from topicbus_leader.store import bindings, engine, outbox, records
from topicbus_leader.turns import pauses
from topicbus_leader.views.activity import summarize
from topicbus_leader.workspaces import disconnect
from topicbus_leader.workspaces.resync import mark_as_backup
from topicbus_protocol.items import Blocker, TurnOutcome
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import turn_queue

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


def test_limits_do_not_count_as_interruptions(rig, api):
    rig.settings = replace(SETTINGS, on_interrupt="continue")
    start(api, "a")
    for _ in range(MAX_CONTINUATIONS):
        fail(api, Blocker("usage_limit"))
        pass_time(rig, 4000)
        start(api)

    assert "Queued to continue" in interrupt(api).text.text


def test_a_turn_that_was_told_to_stop_is_not_continued_after_a_crash(rig, api):
    rig.settings = replace(SETTINGS, on_interrupt="continue")
    start(api, "a", "b")
    api.say("/stop")
    api.deliver()

    assert interrupt(api).text.text == "⏹ Stopped."
    assert api.run_all() == ["b"]


@pytest.mark.parametrize("delete", [False, True])
def test_a_turn_that_disconnect_cut_short_is_not_continued(rig, api, delete):
    rig.settings = replace(SETTINGS, on_interrupt="continue")
    start(api, "a")
    disconnect.disconnect(rig.tx, api.id, delete=delete)
    api.deliver()

    assert labels(interrupt(api)) == ["Retry", "Continue"]
    assert not records.workspace(rig.db, api.id).waiting


def test_a_message_that_a_crash_met_on_its_way_to_the_agent_is_not_sent_again(rig, api):
    rig.settings = replace(SETTINGS, on_interrupt="continue")
    start(api, "a")
    api.say("/steer use tabs")
    [steer] = api.deliver()
    turn_queue.join(Tx(api.journal), turn_queue.waiting_prompt(api.journal, steer.prompt_id))

    assert "Retry" in labels(interrupt(api))
    [continued] = api.run_all()
    assert continued.endswith("\n\na")


@pytest.mark.parametrize("cause", ["limit", "crash"])
def test_a_turn_runs_again_with_the_messages_that_steered_it(rig, api, cause):
    rig.settings = replace(SETTINGS, on_interrupt="continue")
    start(api, "deploy")
    for text in ("not to prod", "tell me after"):
        api.say(f"/steer {text}")
        api.join(*api.deliver())
    rig.send_all()
    tap(rig, fail(api, LIMIT), "Resume now") if cause == "limit" else interrupt(api)

    [again] = api.run_all()
    assert again.index("deploy") < again.index("not to prod") < again.index("tell me after")


def test_steering_in_a_pause_stops_nothing_and_comes_before_the_rerun(rig, api):
    start(api, "a", "b")
    fail(api, LIMIT)
    api.sync()
    api.running = turn_queue.start_self_started(Tx(api.journal))
    api.report()

    assert "runs first once the workspace resumes" in api.reply_to("/steer use tabs").text.text
    assert api.deliver() == []
    api.end_turn()
    pass_time(rig, 7300)
    assert api.run_all() == ["use tabs", "a", "b"]


@pytest.mark.parametrize("how", ["/stop", "/clear", "/queue", "👎"])
def test_the_rerun_can_be_dropped(rig, api, how):
    [prompt] = start(api, "a")
    fail(api, LIMIT)
    if how == "👎":
        rig.react(prompt, how)
    elif how == "/stop":
        api.say(how)
    else:
        tap(rig, api.reply_to(how), "Drop" if how == "/clear" else "Skip 🔁")

    assert any("will not run again" in text for text in rig.texts())
    api.say("b")
    assert api.run_all() == []
    pass_time(rig, 7300)
    assert api.run_all() == ["b"]


def test_a_move_takes_the_rerun_along(rig, api):
    web = rig.workspace("web").connect()
    start(api, "a", "b")
    fail(api, LIMIT)
    api.say("/move web")
    api.sync()
    pass_time(rig, 7300)

    assert (web.run_all(), api.run_all()) == (["a", "b"], [])


def test_a_pause_keeps_its_turn_from_being_pruned(rig, api):
    start(api, "a")
    message = fail(api, LOGIN)
    engine.prune_turns(rig.tx, rig.now + 1)

    assert tap(rig, message, "Resume") == "▶️ Resumed."
    assert api.run_all() == ["a"]


def test_a_new_session_does_not_claim_that_a_paused_queue_goes_on(rig, api):
    start(api, "a", "b")
    fail(api, LIMIT)
    api.say("/new")
    api.deliver()
    turn_queue.replace_session(Tx(api.journal))
    api.report()

    assert "still paused" in rig.texts()[-1]
