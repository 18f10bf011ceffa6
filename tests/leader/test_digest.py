"""/digest: what it tells, that it tells each thing once, and that it is always one message."""

import time

import msgspec
import pytest

from tests.leader.race_rig import RaceRig
from tests.leader.rig import SETTINGS
from tests.support.stores import undone
from topicbus_follower.git import changes
from topicbus_leader.chat import digest_replies, digest_view
from topicbus_leader.model.digest import ToldTurn, gist
from topicbus_leader.model.turn_facts import TurnFacts, facts_of
from topicbus_leader.model.usage import Usage
from topicbus_leader.process import retention
from topicbus_leader.render.split import split
from topicbus_leader.store import bot_state, digests, event_log, last_checks, outbox, records, spending
from topicbus_leader.turns.schedules import runs
from topicbus_leader.views.digest import Digest, Need, NeedKind, WorkspaceNews, compose, digest_as_json
from topicbus_leader.workspaces import admin
from topicbus_protocol.items import Blocker, CheckEnded, Ended, SteerTurn, TurnOutcome
from topicbus_protocol.messages import AdminRequest
from topicbus_shared.base.money import Money

DAY_S = 86_400


@pytest.fixture
def api(rig):
    return rig.workspace("api").connect()


@pytest.fixture
def small_steps(monkeypatch):
    monkeypatch.setattr(event_log, "_PAGE_ENTRIES", 1)


def start(workspace, prompt):
    workspace.say(prompt)
    workspace.deliver()
    workspace.start_turn()
    workspace.report()


def turn(workspace, prompt, text="done", outcome=TurnOutcome.ANSWERED, **fields):
    start(workspace, prompt)
    workspace.end_turn(outcome, text=text, **fields)
    workspace.report()


def ask(chat):
    [reply] = chat.say("/digest")
    return reply


def sections(message):
    """The lines under each heading, in order."""
    blocks = [block.splitlines() for block in message.text.split("\n\n")[1:]]
    return {heading[2:]: lines for heading, *lines in blocks}


def finish_waiting(rig):
    steps = 0
    while digests.count_requests(rig.db):
        digest_replies.advance(rig.tx)
        steps += 1
    return steps


def test_it_tells_what_needs_the_user_and_then_what_failed_finished_and_changed(rig, chat, api):
    web = rig.workspace("web").connect()
    turn(api, "add a login", "## Summary\n\nAdded **a login**.", changes="2 files changed, +1,200 −3: a, b")
    turn(api, "test it", "Looking.\n\nAll pass.", narration_chars=8, changes="1 file changed, +5 −0: c")
    turn(web, "build", "", TurnOutcome.FAILED, detail="Out of memory.")
    turn(web, "oops", "", TurnOutcome.STOPPED, changes="1 file changed, +1 −1: d")
    start(web, "deploy")
    web.ask_approval("r1", title="Run make deploy")
    web.report()

    digest = ask(chat)

    assert digest.text.startswith("☕ 1 needs you · 1 failed · 2 finished · 1 stopped · 1 working\nSince ")
    assert list(sections(digest).items()) == [
        ("Needs you", ["web · asks: Run make deploy"]),
        ("Failed", ["web", "“build” → Out of memory."]),
        ("Finished", ["api", "“add a login” → Added a login.", "“test it” → All pass."]),
        ("Changes and cost", ["api · 3 file changes, +1,205 −3", "web · 1 file change, +1 −1"]),
    ]
    [card] = chat.open(digest, "Answer web …")
    assert "Allow" in card.buttons


def test_each_cost_is_told_once_and_an_unknown_one_is_not_zero(rig, chat, api, monkeypatch):
    def spend(workspace, cost):
        spending.add(rig.tx, spending.Spender(workspace.id, "any"), str(rig.next_number()), 1000, cost)

    monkeypatch.setattr(digests, "_COSTS_PER_STEP", 2)
    web, rig.now = rig.workspace("web"), time.time() - 2 * DAY_S
    spend(api, Money(9_000_000, "USD"))
    rig.now = None
    for workspace, cost in ((web, None), (api, None), *[(api, Money(400_000, "USD"))] * 3):
        spend(workspace, cost)
    assert digest_as_json(compose(rig.db, time.time()))["workspaces"][0]["costs"] == {"USD": 1.2}

    chat.say("/digest")
    finish_waiting(rig)
    assert sections(*chat.send_all())["Changes and cost"] == [
        "api · $1.20 + 1 turn with no cost reported",
        "web · 1,000 tokens, no cost reported",
    ]
    spend(api, Money(50_000, "USD"))
    assert sections(ask(chat))["Changes and cost"] == ["api · $0.05"]


def test_what_has_happened_is_told_once_and_a_need_for_as_long_as_it_lasts(chat, api):
    turn(api, "one")
    turn(api, "two", "", TurnOutcome.FAILED, detail="No credit.", blocker=Blocker("billing"))
    assert list(sections(ask(chat))) == ["Needs you", "Failed", "Finished"]

    second = ask(chat)
    assert sections(second) == {"Needs you": ["api · paused by a billing problem"]}

    chat.tap(second, "Resume")
    assert api.run_all() == ["two"]
    assert sections(ask(chat)) == {"Finished": ["api", "“two” → done"]}
    assert ask(chat).text.startswith("☕ Nothing new since ")


def test_failed_checks_held_messages_and_offline_work_need_the_user_unless_put_aside(rig, chat, api):
    busy, idle = rig.workspace("busy").connect(), rig.workspace("idle").connect()
    busy.say("work")
    busy.disconnect()
    idle.disconnect()
    last_checks.record(rig.tx, api.id, CheckEnded(False, "failed in 3 s"))
    chat.say("for whom?")

    digest = ask(chat)
    assert sections(digest)["Needs you"] == [
        "1 message held for want of a workspace",
        "busy · offline, 1 waiting",
        "api · check failed in 3 s",
    ]
    assert chat.tap(digest, "📥 Held messages …") == "Choose their workspace below."

    api.say("/settle")
    assert len(sections(ask(chat))["Needs you"]) == 2


def test_a_race_needs_the_user_from_its_end_until_one_is_kept():
    race = RaceRig()
    claude, codex = race.start()
    race.finish(claude)
    assert "Needs you" not in sections(ask(race.chat))

    race.finish(codex)
    assert sections(ask(race.chat))["Needs you"] == ["api · race undecided: “fix it”"]

    race.keep(claude)
    assert "Needs you" not in sections(ask(race.chat))


def test_a_steering_message_and_a_skipped_prompt_are_no_turns_of_their_own(rig, chat, api):
    start(api, "work")
    api.say("/steer faster")
    [steer] = [each for each in api.deliver() if isinstance(each, SteerTurn)]
    api.join(steer)
    rig.react(api.say("never mind"), "👎")
    api.sync()
    api.end_turn()
    api.report()

    assert ask(chat).text.startswith("☕ 1 finished\n")


def test_an_interrupted_turn_that_was_continued_is_told_in_the_users_words(chat, api):
    start(api, "migrate")
    api.crash()
    api.report()
    chat.tap(chat.send_all()[-1], "Continue")
    api.run_all()

    assert sections(ask(chat)) == {
        "Failed": ["api", "“migrate” (interrupted, retried) → Its follower died."],
        "Finished": ["api", "“migrate” → done"],
    }


def test_the_first_one_covers_a_day_and_later_ones_any_time(rig, chat, api):
    for prompt, age_s in (("older", 3 * DAY_S), ("old", DAY_S + 60), ("recent", DAY_S - 60), ("new", 0)):
        rig.now = time.time() - age_s
        turn(api, prompt)
    assert sections(ask(chat))["Finished"] == ["api", "“recent” → done", "“new” → done"]

    turn(api, "next")
    rig.now += 20 * DAY_S
    assert sections(ask(chat))["Finished"] == ["api", "“next” → done"]


@pytest.mark.parametrize("jump_s", [-400 * DAY_S, 400 * DAY_S])
def test_a_clock_change_neither_repeats_nor_hides_a_turn(rig, chat, api, jump_s):
    turn(api, "before")
    ask(chat)
    rig.now = time.time() + jump_s
    turn(api, "meanwhile")
    assert sections(ask(chat))["Finished"] == ["api", "“meanwhile” → done"]

    rig.now = None
    turn(api, "after")
    assert sections(ask(chat))["Finished"] == ["api", "“after” → done"]


@pytest.mark.usefixtures("small_steps")
def test_it_tells_of_pruned_turns_and_deleted_workspaces(rig, chat, api):
    ask(chat)
    for number in range(5):
        turn(api, f"job {number}")
    admin.execute(rig.tx, SETTINGS, AdminRequest("gone", "workspace", "delete", "api"))
    while retention.prune_some(rig.tx, time.time() + 2 * DAY_S, transcript_days=1):
        pass
    assert not records.has_turns(rig.db, api.id)

    assert sections(ask(chat))["Finished"] == [
        "api (deleted) · the last 3 of 5",
        *(f"“job {number}” → done" for number in (2, 3, 4)),
    ]


@pytest.mark.usefixtures("small_steps")
def test_a_long_log_is_read_in_steps_of_which_any_may_be_lost_to_a_kill(rig, chat, api):
    for number in range(10):
        turn(api, f"job {number}")
    assert chat.say("/digest") == chat.say("/digest") == []
    turn(api, "meanwhile")
    chat.send_all()

    while digests.count_requests(rig.db):
        with undone(rig.db):
            digest_replies.advance(rig.tx)
        digest_replies.advance(rig.tx)

    first, second = chat.send_all()
    assert first.text.startswith("☕ 11 finished\n") and second.text.startswith("☕ Nothing new")


@pytest.mark.usefixtures("small_steps")
def test_only_so_many_wait(rig, chat, api, monkeypatch):
    monkeypatch.setattr(digest_replies, "MAX_WAITING", 1)
    for number in range(5):
        turn(api, f"job {number}")
    chat.say("/digest")

    assert "is being made" in ask(chat).text
    assert finish_waiting(rig) > 1 and len(chat.send_all()) == 1


def test_looking_moves_no_mark_and_nor_does_a_digest_that_could_not_be_queued(rig, chat, api, monkeypatch):
    turn(api, "one")
    assert compose(rig.db, time.time()).workspaces[0].finished == 1
    with monkeypatch.context() as patch:
        patch.setattr(outbox, "_MAX_ROWS_PER_PLACE", 0)
        assert chat.say("/digest") == []

    assert ask(chat).text.startswith("☕ 1 finished\n")


def run_schedules(rig, chat, after_s):
    rig.now += after_s
    runs.run_due(rig.tx, digest_replies.post_scheduled)
    return [message for message in chat.send_all() if message.text.startswith("☕")]


def test_a_scheduled_one_is_one_quiet_line_only_if_it_has_nothing_to_say(rig, chat, api):
    rig.now = time.time()
    chat.say("/digest every 2 hours")
    [empty] = run_schedules(rig, chat, 7201)
    assert empty.sent.is_silent and "\n" not in empty.text and not empty.buttons

    turn(api, "one")
    [late] = run_schedules(rig, chat, 3 * DAY_S + 600)
    assert not late.sent.is_silent and late.text.splitlines()[1].endswith("sent late")

    assert chat.say("/digest off")[0].text == "Removed 1 scheduled digest."
    assert run_schedules(rig, chat, DAY_S) == []
    assert "No digest is scheduled" in chat.say("/digest off")[0].text


def test_the_last_one_s_time_is_shown_in_the_user_s_zone(rig, chat, api):
    rig.now = 20_000 * DAY_S
    chat.say("/schedule zone UTC+5:45")
    ask(chat)
    assert ask(chat).text == "☕ Nothing new since 05:45"


def test_asking_again_schedules_no_twin_and_another_time_names_the_first(chat, api):
    chat.say("/digest every day 8:00")
    assert "is scheduled already" in chat.say("/digest daily at 8")[0].text
    assert "1 other digest in /schedule all" in chat.say("/digest every day 7:00")[0].text


def test_late_and_skipped_runs_are_told_once_even_if_their_schedule_is_gone(rig, chat, api):
    ask(chat)
    rig.now = time.time()
    [card] = chat.say("/schedule every hour tidy up", api.thread_id)
    run_schedules(rig, chat, 2 * 3600 + 600)  # One is late, and one missed.
    run_schedules(rig, chat, 3600)  # The late one still waits.
    chat.tap(card, "Remove")

    assert sections(ask(chat)) == {"Schedules": ["api · 1 run late, 2 runs skipped"]}
    assert ask(chat).text.startswith("☕ Nothing new")


def test_words_that_are_no_time_are_refused_and_use_nothing_up(chat, api):
    turn(api, "one")
    assert "/digest alone tells" in chat.say("/digest of the api")[0].text
    assert chat.say("/digest Now")[0].text.startswith("☕ 1 finished")


def test_it_works_without_topics(rig, chat, api):
    turn(api, "one")
    chat.send_all()
    bot_state.set_has_topics(rig.tx, False)

    assert sections(ask(chat)) == {"Finished": ["api", "“one” → done"]}


@pytest.mark.parametrize("words", ["a word ", "😀", "a.py "])
@pytest.mark.parametrize("link", ["", "https://t.me/c/1234567890/123456"])
def test_a_hundred_busy_workspaces_fit_one_message_that_counts_the_rest(words, link):
    text = (words * 160)[:160]
    turns = (ToldTurn("t", "interrupted", text, text),) * 3
    counts = dict.fromkeys(("finished", "failed", "files", "added", "late_runs", "skipped_runs"), 1000)
    rest = {
        "last_finished": turns,
        "last_failed": turns,
        "usage": Usage(9, 9, (Money(9, "USD"),), 1),
        "deleted": True,
    }
    ids = [str(number) for number in range(100)]
    news = [WorkspaceNews(workspace_id=key, workspace=text, retried=["t"], **counts, **rest) for key in ids]
    needs = [Need(kind, key, text, text) for kind in (NeedKind.REQUEST, NeedKind.PAUSE) for key in ids]

    message = digest_view.message(Digest(9, 1, False, 0, needs, news), dict.fromkeys(ids, link))

    assert len(split(message)) == 1
    assert message.text.startswith("☕ 100 need you · 100,000 failed · 100,000 finished\n")
    *listed, left_out = sections(message)["Changes and cost"]
    unlisted = 100 - len(listed)
    assert listed and left_out.startswith(f"… and {unlisted} more workspaces: {unlisted},000 file changes")
    *listed, left_out = sections(message)["Needs you"]
    assert left_out == f"… and {200 - len(listed)} more: {100 - len(listed)} requests, 100 pauses"


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("# Result\n\n- Fixed `a_b.py`\n- See [the log](http://x/y)", "Fixed a_b.py See the log"),
        ("```sh\nmake\n```\nIt builds.\n\n| a |\n|---|", "It builds."),
        ("# Only a heading", "Only a heading"),
        (f"It {'really ' * 8}works. But {'then ' * 40}", f"It {'really ' * 8}works."),
        ("x" * 1_000_000, "x" * 159 + "…"),
    ],
    ids=range(5),
)
def test_the_gist_is_the_answers_own_first_words(answer, expected):
    assert gist(answer) == expected


def test_the_leader_reads_the_numbers_in_a_followers_summary():
    changed = [changes.FileChange(f"{number}.py", 2, 1) for number in range(1500)]
    ended = Ended("p", TurnOutcome.ANSWERED, changes=changes.summary(changed))
    assert facts_of(ended) == TurnFacts(files=1500, added=3000, removed=1500)

    unmeasured = "Deleted, with no checkpoint: 9 files changed, +9 −9: x"
    assert facts_of(msgspec.structs.replace(ended, changes=unmeasured)) is None
