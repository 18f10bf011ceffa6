"""Schedules, from /schedule to each occurrence's turn."""

import re
from datetime import datetime

import pytest

from tests.leader.rig import CONTEXT, SETTINGS
from topicbus_leader.chat import schedule_command, terminal_input
from topicbus_leader.model.address import Origin, Place
from topicbus_leader.model.commands import PauseWorkspace
from topicbus_leader.model.pause import Pause, PauseReason, Rerun
from topicbus_leader.model.schedule import MAX_PER_WORKSPACE, MAX_TEXT_CHARS
from topicbus_leader.process.clock_watch import ClockWatch
from topicbus_leader.store import bindings, engine, records, schedules
from topicbus_leader.topics import evidence
from topicbus_leader.turns.schedules import proposals, runs, schedule_changes
from topicbus_leader.workspaces import admin, resync
from topicbus_protocol.items import Blocker, BlockerKind, TurnOutcome
from topicbus_protocol.messages import (
    AddSchedule,
    AdminRequest,
    ProposeSchedule,
    RemoveSchedule,
    TerminalInput,
)
from topicbus_shared.base.errors import Rejected
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import reports
from topicbus_shared.journal.git_actions import WORKTREE_REMOVED

NOON = datetime.fromisoformat("2030-01-09 12:00Z").timestamp()  # A Wednesday.
HOUR, DAY = 3600, 86_400


@pytest.fixture
def api(rig):
    rig.now = NOON
    schedules.choose_zone(rig.tx, "UTC")
    workspace = rig.workspace("api")
    workspace.connect()
    rig.send_all()
    return workspace


@pytest.fixture
def tick(rig, chat):
    """Moves the clock to some seconds after noon, and runs what is due. Returns the new messages."""

    def tick(seconds, began_at=0.0):
        rig.now = NOON + seconds
        runs.run_due(rig.tx, lambda tx, *digest: tick.digests.append(digest), began_at)
        return chat.send_all()

    tick.digests = []
    return tick


def say(chat, api, text):
    return chat.say(text, api.thread_id)[-1]


def waiting(api):
    return [turn.text for turn in records.open_turns(api.rig.db, api.id)]


def record(api):
    return records.workspace(api.rig.db, api.id)


def finish(api):
    """Runs the one waiting prompt."""
    assert len(waiting(api)) == 1
    api.sync()
    api.run_all()
    api.sync()
    api.rig.send_all()


def only(rig):
    [schedule] = schedules.every(rig.db)
    return schedule


def set_clock(rig, watch, seconds):
    rig.now = NOON + seconds
    watch.settle(rig.tx)


def propose(api, text="check the deploy", when="every day 9:00"):
    request = ProposeSchedule(f"request{api.rig.next_number()}", api.id, text, when)
    return proposals.propose(api.rig.tx, request)


def test_a_prompt_is_queued_at_its_time_and_once(rig, chat, api, tick):
    card = say(chat, api, "/schedule tomorrow 9:00 run the tests\n  all of them")
    assert card.text.startswith("⏰ Scheduled for tomorrow 09:00 (UTC), in 21 h.\n")
    assert card.marked("blockquote") == ["run the tests\n  all of them"]
    assert (tick(21 * HOUR - 1), waiting(api)) == ([], [])

    [shown] = tick(21 * HOUR)

    assert shown.text == "⏰ Scheduled (once):\nrun the tests\n  all of them" and shown.sent.is_silent
    assert (tick(DAY), waiting(api)) == ([], ["run the tests\n  all of them"])
    assert (schedules.every(rig.db), card.buttons) == ([], {}) and card.text.endswith("Queued.")


def test_formatting_and_the_replied_message_reach_the_agent(rig, api, tick):
    entities = [
        {"type": "bot_command", "offset": 0, "length": 9},
        {"type": "code", "offset": 18, "length": 4},
    ]
    replied = {"message_id": 900, "text": "It broke"}
    rig.say("/schedule 1h: run make", api.thread_id, entities=entities, reply_to_message=replied)
    tick(HOUR)

    [text] = waiting(api)
    assert "> It broke" in text and text.endswith("run `make`")


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("tomorrow 9:00", "Write the prompt after the time"),
        ("soon do it", "does not begin with a time"),
        ("9am /check", "cannot run the bot's /check"),
        ("every day 8:00 Digest", "send /digest WHEN"),
        ("digest every day 8:00", "send /digest WHEN"),
        ("off", "/schedule remove ID"),
        ("remove abc", "No schedule has the ID abc"),
        ("zone Atlantis", "not a time zone"),
    ],
)
def test_a_bad_command_adds_nothing(rig, chat, api, typed, words):
    assert words in say(chat, api, f"/schedule {typed}").text
    assert (schedules.every(rig.db), waiting(api)) == ([], [])


def test_an_edit_replaces_the_schedule_and_a_thumb_down_removes_it(rig, chat, api):
    message = api.say("/schedule in 2h run the tsets")
    [first] = chat.send_all()
    rig.now += HOUR

    rig.edit(message, "/schedule in 2h run the tests")

    [second] = chat.send_all()
    assert (only(rig).text, only(rig).due_at) == ("run the tests", NOON + 2 * HOUR)
    assert first.text.endswith("Replaced by your edit.") and not first.buttons and second.buttons
    rig.edit(message, "/schedule in 2h run the tests")  # Telegram also reports edits that change no text.
    assert chat.send_all() == []
    rig.edit(message, "/schedule 18:00 run the tests")
    [third] = chat.send_all()
    assert only(rig).due_at == NOON + 6 * HOUR

    rig.react(message, "👎")
    chat.send_all()
    assert schedules.every(rig.db) == [] and third.text.endswith("Removed.")


@pytest.mark.parametrize("edited", ["/schedule soon poll", "poll", "/archive", "/digest"])
def test_an_edit_that_is_no_schedule_changes_nothing(rig, chat, api, edited):
    message = api.say("/schedule in 2h poll")
    chat.send_all()
    before = only(rig)
    rig.edit(message, edited)
    [reply] = chat.send_all()
    assert reply.text.startswith("The schedule stays as it was.")
    assert (only(rig), waiting(api), record(api).archived) == (before, [], False)


def test_as_a_file_s_caption_it_does_not_run_now(rig, chat, api):
    document = {"file_id": "f", "file_unique_id": "f", "file_name": "a.txt", "file_size": 1}
    rig.say(None, api.thread_id, document=document, caption="/schedule 1h deploy this")
    assert "cannot have files" in chat.send_all()[0].text
    assert (schedules.every(rig.db), waiting(api)) == ([], [])


def test_an_agent_s_own_command_can_be_scheduled(rig, chat, api):
    say(chat, api, "/schedule 9am //check all")
    assert only(rig).text == "/check all"


def test_outside_a_topic_the_workspace_is_named(rig, chat, api):
    assert "/schedule NAME WHEN TEXT" in chat.say("/schedule 9am hello")[0].text
    assert "\nFor api · ID" in chat.say("/schedule api 9am hello")[0].text
    assert (only(rig).workspace_id, only(rig).text) == (api.id, "hello")


@pytest.mark.parametrize("name", ["api:", "“Back end”", '"back end":'])
def test_a_name_may_have_quotes_and_a_colon(rig, chat, api, name):
    say(chat, api, "/name Back end")
    chat.say(f"/schedule {name} 9am hello")
    assert (only(rig).workspace_id, only(rig).text) == (api.id, "hello")
    assert "1. hello" in chat.say("/schedule Back end")[0].text


def test_each_schedule_keeps_the_zone_that_it_was_made_in(rig, chat, api):
    say(chat, api, "/schedule every day 9:00 one")
    reply = say(chat, api, "/schedule zone tokyo").text
    assert "Asia/Tokyo, where it is today 21:00" in reply and "stays for 1 schedule" in reply

    assert "tomorrow 09:00 (Asia/Tokyo), in 12 h" in say(chat, api, "/schedule every day 9:00 two").text
    due = {each.text: each.due_at - NOON for each in schedules.every(rig.db)}
    assert due == {"one": 21 * HOUR, "two": 12 * HOUR}


def test_after_downtime_one_runs_as_late(rig, chat, api, tick):
    say(chat, api, "/schedule every hour poll")

    [shown] = tick(5.5 * HOUR)

    assert "late (it was due today 13:00, UTC; 4 later runs missed)" in shown.text
    assert waiting(api) == ["poll"]
    assert (only(rig).late, only(rig).missed, only(rig).due_at) == (1, 4, NOON + 6 * HOUR)


def test_one_that_no_leader_saw_come_due_is_late_however_little(chat, api, tick):
    say(chat, api, "/schedule 30s poll")
    assert "late" in tick(33, began_at=NOON + 32)[0].text


def test_one_whose_last_run_waits_is_skipped_and_counted(rig, chat, api, tick):
    say(chat, api, "/schedule 0 * * * * poll")
    tick(HOUR)

    assert "Skipped" in tick(2 * HOUR)[0].text
    assert (tick(3 * HOUR), waiting(api)) == ([], ["poll"])
    assert "1 run · 2 skipped" in say(chat, api, "/schedule").text
    finish(api)
    assert "Skipped 2 runs before this one" in tick(4 * HOUR)[0].text


def test_one_is_queued_behind_a_last_run_that_has_started(chat, api, tick):
    say(chat, api, "/schedule every hour poll")
    tick(HOUR)
    api.sync()
    api.start_turn()
    api.sync()
    tick(2 * HOUR)
    assert waiting(api) == ["poll", "poll"]


def test_a_run_that_a_pause_will_try_again_counts_as_waiting(rig, chat, api, tick):
    say(chat, api, "/schedule every hour poll")
    tick(HOUR)
    api.sync()
    api.start_turn()
    api.end_turn(TurnOutcome.FAILED, blocker=Blocker(BlockerKind.USAGE_LIMIT, resets_at=NOON + DAY))
    api.sync()
    tick(2 * HOUR)
    assert (waiting(api), only(rig).skipped) == ([], 1)


def test_a_run_ends_neither_a_pause_nor_a_snooze(rig, chat, api, tick):
    say(chat, api, "/schedule 1h poll")
    say(chat, api, "/snooze 8h")
    engine.execute(rig.tx, PauseWorkspace(api.id, Pause(PauseReason.BILLING, "turn", Rerun.NONE)))

    assert "It waits: this workspace is paused by a billing problem" in tick(HOUR)[0].text
    assert record(api).pause and record(api).is_snoozed(rig.now) and waiting(api) == ["poll"]


def test_a_run_waits_in_an_archived_workspace_and_unsettles_a_settled_one(chat, api, tick):
    say(chat, api, "/schedule every hour poll")
    say(chat, api, "/settle")
    assert record(api).settled_at
    tick(HOUR)
    assert record(api).settled_at is None
    finish(api)
    say(chat, api, "/archive")
    assert "It waits: this workspace is archived" in tick(2 * HOUR)[0].text


def test_a_clock_that_is_set_back_repeats_nothing(rig, chat, api, tick):
    watch = ClockWatch(0)
    say(chat, api, "/schedule 0 * * * * poll")
    tick(HOUR)
    tick(2 * HOUR)  # Skipped, so no turn bears its id.
    finish(api)
    set_clock(rig, watch, 2 * HOUR)

    set_clock(rig, watch, 0.5 * HOUR)

    assert (tick(HOUR), tick(2 * HOUR), only(rig).due_at) == ([], [], NOON + 3 * HOUR)


def test_a_clock_that_was_a_year_ahead_costs_no_later_occurrence(rig, chat, api, tick):
    watch = ClockWatch(0)
    say(chat, api, "/schedule every day 9:00 poll")
    set_clock(rig, watch, 0)
    for days in (365, 366):
        set_clock(rig, watch, days * DAY)
        tick(days * DAY)  # The first of these runs tomorrow's occurrence.
        finish(api)

    set_clock(rig, watch, 60)

    assert only(rig).due_at == NOON + DAY + 21 * HOUR


def test_a_clock_that_is_far_behind_for_a_while_adds_no_occurrence(rig, chat, api, tick):
    watch = ClockWatch(0)
    say(chat, api, "/schedule every day 9:00 poll")
    for seconds in (0, -3650 * DAY, 60):
        set_clock(rig, watch, seconds)
        assert tick(seconds) == []
    assert only(rig).due_at == NOON + 21 * HOUR


@pytest.mark.parametrize("when", ["in 2h", "every 2h"])
def test_a_set_back_leaves_no_wait_longer_than_its_length(rig, chat, api, when):
    watch = ClockWatch(0)
    say(chat, api, f"/schedule {when} poll")
    set_clock(rig, watch, 0)
    set_clock(rig, watch, -DAY)
    assert only(rig).due_at == rig.now + 2 * HOUR


def test_what_is_overdue_in_a_backup_runs_only_at_a_tap(rig, chat, api, tick):
    for typed in ("1h once", "every hour often", "5h later"):
        say(chat, api, f"/schedule {typed}")
    resync.mark_as_backup(rig.tx)
    rig.now = NOON + 1.5 * HOUR
    runs.hold_restored(rig.tx)

    held = {shown.marked("blockquote")[0]: shown for shown in tick(1.5 * HOUR)}

    assert held.keys() == {"once", "often"} and "may have run already" in held["once"].text
    assert "held until you run" in say(chat, api, "/schedule").text and waiting(api) == []
    chat.tap(held["once"], "Run now")
    tick(5 * HOUR)
    assert waiting(api) == ["once", "often", "later"]


def test_all_that_a_restore_passes_over_is_counted(rig, chat, api):
    say(chat, api, "/schedule every hour poll")
    resync.mark_as_backup(rig.tx)
    rig.now = NOON + 3.5 * HOUR
    runs.hold_restored(rig.tx)
    assert only(rig).missed == 3


def test_the_list_s_buttons_run_and_remove(rig, chat, api):
    card = say(chat, api, "/schedule every weekday 9:00 triage")
    rig.now += 1
    say(chat, api, "/schedule 2h deploy")
    listed = say(chat, api, "/schedule")
    assert "1. triage\nEvery weekday at 09:00, next tomorrow 09:00 (UTC)" in listed.text

    chat.open(listed, "1: Run now")
    assert chat.tap(listed, "1: Run now") == "Its last run has not ended yet."
    chat.open(listed, "2: Run now")
    assert waiting(api) == ["triage", "deploy"] and only(rig).due_at == NOON + 21 * HOUR

    chat.open(listed, "Remove")
    assert listed.text.startswith("Nothing is scheduled here") and card.text.endswith("Removed.")
    assert (listed.buttons, card.buttons, schedules.every(rig.db)) == ({}, {}, [])


def test_a_topic_lists_its_own_and_a_long_list_has_pages(rig, chat, api):
    web = rig.workspace("web")
    say(chat, web, "/schedule 1h other")
    for number in range(7):
        rig.now += 1
        say(chat, api, f"/schedule 1h job{number} {'😀' * 200}")
    listed = say(chat, api, "/schedule")
    assert "other" not in listed.text and listed.text.endswith("1 elsewhere: /schedule all")
    assert max(len(data.encode()) for data in listed.buttons.values()) <= 64

    chat.open(listed, "More ›")

    assert list(listed.buttons) == ["7: Run now", "7: Remove", "‹ Back"]
    assert "1. web: other" in chat.say("/schedule")[0].text


def test_a_schedule_protects_its_workspace_and_goes_with_it(rig, chat, api):
    def reasons():
        return evidence.for_binding(rig.db, CONTEXT.home, bindings.require(rig.db, api.id)).reasons

    say(chat, api, "/schedule every day 9:00 poll")
    api.say_goodbye()
    chat.send_all()
    assert reasons() == "it has 1 schedule"
    assert "That removes 1 schedule" in say(chat, api, "/delete").text

    reply = admin.execute_or_raise(rig.tx, SETTINGS, AdminRequest("gone", "workspace", "delete", "api"))

    assert "Removed its 1 schedule" in reply and "Removed its 1 schedule" in chat.send_all()[0].text
    assert (schedules.every(rig.db), reasons()) == ([], "")


def test_a_removed_worktree_takes_its_schedules_along(rig, chat, api):
    say(chat, api, "/schedule every day 9:00 poll")
    reports.add(Tx(api.journal), WORKTREE_REMOVED)
    api.report()
    assert "Removed its 1 schedule" in chat.send_all()[-1].text and schedules.every(rig.db) == []


def test_a_schedule_that_cannot_run_holds_up_no_other(rig, chat, api, tick):
    web = rig.workspace("web")
    say(chat, web, "/schedule 1h lost")
    say(chat, api, "/schedule 2h fine")
    bindings.remove(rig.tx, web.id)  # As an older leader's cleanup would.
    tick(2 * HOUR)
    assert (waiting(api), only(rig).due_at) == (["fine"], None)


def test_a_request_that_is_sent_again_does_no_more(rig, api):
    add = AddSchedule("add", "api", "poll", "0 9 * * 1-5", is_cron=True, zone="Berlin")
    assert len({schedule_changes.add_for_client(rig.tx, add) for _ in range(2)}) == 1
    assert only(rig).due_at == NOON + 20 * HOUR
    remove = RemoveSchedule("remove", only(rig).id.upper())
    assert len({schedule_changes.remove_for_client(rig.tx, remove) for _ in range(2)}) == 1
    assert schedules.every(rig.db) == []


def test_the_limits_refuse(rig, api):
    def add(text):
        schedule_changes.add_for_client(rig.tx, AddSchedule(f"add{rig.next_number()}", "api", text, "1h"))

    with pytest.raises(Rejected, match="at most 16,000 characters"):
        add("x" * (MAX_TEXT_CHARS + 1))
    for _ in range(MAX_PER_WORKSPACE):
        add("x")
    with pytest.raises(Rejected, match="100 schedules here already"):
        add("x")


def test_one_from_a_terminal_shows_in_the_topic(rig, chat, api):
    result = terminal_input.handle(rig.tx, CONTEXT, TerminalInput("typed", "api", 5, "/schedule 1h poll"))
    typed, card = chat.send_all()
    assert typed.text.endswith("/schedule 1h poll")
    assert (result.is_pending, result.notice_cursor > 0, card.thread_id) == (False, True, api.thread_id)

    terminal_input.handle(rig.tx, CONTEXT, TerminalInput("tap", "api", 5, button=card.buttons["Remove"]))
    assert schedules.every(rig.db) == []


def test_a_digest_belongs_to_no_workspace(rig, chat, api, tick):
    schedule_command.add_digest(rig.tx, "asked", Origin(Place(7, None), 1), "every day 8:00")
    tick(20 * HOUR)
    tick(50 * HOUR)
    assert (tick.digests, waiting(api)) == ([("7:", False), ("7:", True)], [])

    [schedule_id] = re.findall(r"1\. A digest\n.*\n.*ID (\w+)", chat.say("/schedule")[0].text)
    chat.say(f"/schedule remove {schedule_id}")
    assert schedules.every(rig.db) == []


def test_a_proposal_does_nothing_until_it_is_confirmed(rig, chat, api, tick):
    text = "word " * 599 + "last"
    assert "not scheduled unless they confirm" in propose(api, text, "every 2 hours")
    [card] = chat.send_all()
    assert card.marked("blockquote") == [text]
    assert card.text.endswith("today 14:00 (UTC), in 2 h, then today 16:00, then today 18:00.")
    assert (tick(3 * HOUR), schedules.every(rig.db)) == ([], [])
    confirm = card.buttons["Confirm"]

    chat.open(card, "Confirm")

    assert "Scheduled for today 16:00" in card.text and list(card.buttons) == ["Run now", "Remove"]
    assert "has been answered" in rig.tap(confirm)
    tick(4 * HOUR)
    assert waiting(api) == [text]


def test_a_declined_or_expired_proposal_schedules_nothing(rig, chat, api):
    propose(api), propose(api)
    declined, old = chat.send_all()
    confirm = declined.buttons["Confirm"]
    chat.open(declined, "Decline")
    assert "has been answered" in rig.tap(confirm)
    rig.now += DAY + 1
    assert "expired" in chat.tap(old, "Confirm") and schedules.every(rig.db) == []


@pytest.mark.parametrize("text", ["", "x" * 3001, "fine\U000e0041", "fine\u202e", "\x1b[2J"])
def test_a_proposal_that_the_user_could_not_read_is_refused(chat, api, text):
    with pytest.raises(Rejected):
        propose(api, text)
    assert chat.send_all() == []


def test_proposals_are_limited(rig, chat, api):
    for _ in range(proposals.MAX_PER_HOUR - proposals.MAX_OPEN):
        propose(api)
        chat.open(chat.send_all()[0], "Decline")
    for _ in range(proposals.MAX_OPEN):
        propose(api)
    with pytest.raises(Rejected, match="already wait"):
        propose(api)
    chat.open(chat.send_all()[0], "Decline")
    with pytest.raises(Rejected, match="in an hour"):
        propose(api)
    rig.now += HOUR + 1
    assert propose(api).startswith("Proposed")
