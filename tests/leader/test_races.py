"""A race from its start to its end: its prompts, its card, Keep and the removal."""

import pytest
from msgspec.structs import replace

from tests.leader.race_rig import CHANGES, RaceRig
from tests.leader.rig import CONTEXT, SETTINGS, empty_store
from topicbus_leader.store import assignments, bindings, fences, outbox, races, records, supervisors
from topicbus_leader.telegram import send_results
from topicbus_leader.telegram.results import CallRefused, ErrorKind
from topicbus_leader.topics import fence_ledger
from topicbus_leader.workspaces import admin, assigned, disconnect, race_progress, resync
from topicbus_protocol.items import (
    Blocker,
    CheckEnded,
    CheckState,
    Notice,
    RaceBegun,
    RaceChanges,
    RaceStepEnded,
    RaceWorktree,
    TurnOutcome,
)
from topicbus_protocol.messages import AdminRequest, StartFailed
from topicbus_shared.journal.schema import JOURNAL_SCHEMA


@pytest.fixture
def race():
    return RaceRig()


def finished(race):
    entrants = race.start()
    for entrant in entrants:
        race.finish(entrant)
    return entrants


def remove_worktrees(race, *keys, failing=()):
    errands = race.errands()
    assert [(errand.step, errand.agent) for errand in errands] == [("remove", key) for key in keys]
    for key in keys:
        text = "It is locked." if key in failing else ""
        new = race.report(RaceStepEnded(race.id, "remove", key, failed=key in failing, text=text))
    return new


def delete_topic(race, entrant, *, is_refused=False):
    """Takes the steps of the reconciler and the topic deleter."""
    race.chat.send_all()
    disconnect.run_exit_action(race.rig.tx, CONTEXT.home, bindings.require(race.db, entrant.id))
    fence = fences.over_workspace(race.db, entrant.id)
    assert fence_ledger.issue(race.rig.tx, CONTEXT.home, fence.id)
    if is_refused:
        fence_ledger.reject(race.rig.tx, fence.id, "no rights")
    else:
        fence_ledger.confirm_gone(race.rig.tx, fence.id)
        fence_ledger.commit(race.rig.tx, CONTEXT.home, fence.id)
    return race.advance()


def test_each_entrant_is_assigned_and_gets_the_prompt_once(race):
    race.say("/race claude claude: fix it")
    first, second = race.make_worktrees(remarks="Not copied: big.bin.")
    assert {each.path for each in assignments.of_machine(race.db, "")} == {first.path, second.path}
    assert "claude.2 · starting" in race.card.text and "Not copied: big.bin." in race.card.text

    for _ in range(2):  # As after a failover.
        first.connect()
        assert race.advance() == []

    assert first.run_all() == ["fix it"] and "claude.2 · starting" in race.card.text
    [shown] = [each for each in race.chat.messages.values() if "From the race in api" in each.text]
    assert shown.thread_id == first.thread_id and shown.marked("blockquote") == ["fix it"]


def test_the_card_compares_them_and_one_message_says_when_it_is_decided(race):
    claude, codex = race.start()
    codex.ask_approval("may-i")
    codex.report()
    assert race.finish(claude, seconds=63, cost="0.13 USD this session", tokens=9, check_follows=True) == []
    assert "claude · checking" in race.card.text and "codex · needs you" in race.card.text
    race.report(CheckEnded(True, "passed in 2 s"), claude)
    race.answer("measure", "claude", changes=CHANGES)
    assert list(race.card.buttons) == ["Diff claude", "Keep claude", "End the race…"]

    [decided] = race.finish(codex, RaceChanges("v0"), seconds=5, tokens=1234)

    assert race.card.text == (
        "🏁 Race · 2 of 2 done\nfix it\n\n"
        "✅ claude · done\n2 files, +14 −3 · check passed\n1 min 3 s · $0.13\n\n"
        "✅ codex · done\nno changes\n5 s · 1,234 tokens"
    )
    assert decided.text == "🏁 The race has finished.\nclaude: done, check passed\ncodex: done"
    assert decided.sent.reply_to.message_id == race.card.message_id
    calls = race.chat.calls
    assert race.wait(3600) == [] and race.chat.calls == calls


def test_further_turns_update_a_line_and_add_up_a_running_total(race):
    claude, codex = race.start()
    race.finish(codex)
    race.finish(claude, seconds=10, cost="0.10 USD this session")
    race.report(CheckEnded(False, "failed"), claude)
    race.answer("measure", "claude", changes=CHANGES)
    assert "⚠️ claude · done\n2 files, +14 −3 · check failed" in race.card.text

    for total in ("0.25", "0.05"):  # The second is of a new session.
        claude.say("more")
        race.begin_turn(claude)
        assert "claude · working" in race.card.text and "Keep claude" not in race.card.buttons
        cost, changes = f"{total} USD this session", RaceChanges(total, 3, 20, 3)
        claude.end_turn(seconds=10, cost=cost, changes="1 file changed")
        claude.report()
        assert race.advance() + race.answer("measure", "claude", changes=changes) == []

    assert "✅ claude · done\n3 files, +20 −3\n30 s · $0.30" in race.card.text


def test_a_check_that_is_given_up_is_not_waited_for(race):
    claude, codex = race.start()
    race.finish(codex)
    assert race.finish(claude, check_follows=True) == []

    assert race.report(CheckEnded(True, "passed", CheckState.OUTDATED), claude) == []
    [decided] = race.report(CheckEnded(False, "", CheckState.ABANDONED), claude)

    assert "check" not in decided.text + race.card.text


def test_none_that_fails_is_paused_or_is_deleted_holds_up_the_race(race):
    race.say("/race claude codex gemini pi: fix it")
    claude, codex, gemini, pi = race.make_worktrees()
    assigned.record_failure(race.rig.tx, "", StartFailed(pi.path, pi.name, "pi is not installed."))
    for entrant in (claude, codex, gemini):
        entrant.connect()
        race.advance()
        race.begin_turn(entrant)
    race.finish(claude, outcome=TurnOutcome.FAILED, detail="Limit.", blocker=Blocker("billing"))
    race.finish(codex, outcome=TurnOutcome.FAILED, detail="Out of memory.")

    admin.execute(race.rig.tx, SETTINGS, AdminRequest("delete", "workspace", "delete", gemini.id))
    [decided] = race.advance()

    assert decided.text.startswith("🏁 No agent of the race is at work.")
    for words in ("paused by a billing problem", "failed\nOut of memory.", "deleted", "pi is not installed."):
        assert words in race.card.text
    claude.say("/resume")
    race.begin_turn(claude)
    assert "claude: done" in race.finish(claude)[0].text


def test_an_entrant_that_is_offline_is_waited_for_only_a_moment(race):
    claude, codex = race.start()
    race.finish(claude)
    codex.disconnect()
    supervisors.go_offline(race.rig.tx)
    assert race.wait(5) == [] and "codex · working" in race.card.text

    assert "codex: offline" in race.wait(20)[0].text


def test_the_project_s_model_reaches_only_its_own_agent(race):
    project = records.workspace(race.db, race.api.id).project_id
    fields = {"agent": "claude", "model": "opus"}
    admin.execute(race.rig.tx, SETTINGS, AdminRequest("model", "project", "update", project, fields))

    assert [entrant.record.model for entrant in race.start()] == ["opus", ""]


def test_a_card_that_was_deleted_or_left_in_an_old_topic_is_posted_again(race):
    claude, _ = race.start()
    claude.ask_approval("may-i")
    claude.report()
    race.chat.send_all()
    race_progress.advance(race.rig.tx)
    edit, gone = outbox.first_row(race.db, race.api.id), CallRefused(ErrorKind.MESSAGE_GONE, "not found")
    send_results.finish_edit(race.rig.tx, edit, 7, gone)
    [second] = race.advance()

    race.api.thread_id = 999
    bindings.attach_topic(race.rig.tx, race.api.id, 999)
    [third] = race.advance()
    [fourth] = race.say("/race")

    assert "needs you" in second.text and "needs you" in fourth.text
    assert "further down" in third.text and not third.buttons


def test_keep_happens_once_and_again_only_after_a_refusal_or_an_undo(race):
    _, codex = finished(race)
    keep_claude, keep_codex = race.card.buttons["Keep claude"], race.card.buttons["Keep codex"]
    race.rig.tap(keep_claude)
    assert "being kept" in race.rig.tap(keep_claude) and "being kept" in race.rig.tap(keep_codex)
    newer = replace(CHANGES, version="v2")
    [refusal] = race.answer("keep", "claude", failed=True, text="It has changed.", changes=newer)
    assert refusal.text == "It has changed."

    race.chat.tap(race.card, "Keep claude")
    [errand] = race.errands()
    race.report(RaceStepEnded(race.id, "keep", "claude", text="Kept.", changes=replace(newer, is_kept=True)))

    assert errand.version == "v2" and "🏆 claude · kept" in race.card.text
    assert "kept already" in race.rig.tap(keep_codex) and "Keep codex" not in race.card.buttons
    race.report(Notice("Undone."))
    race.answer("measure", "claude", changes=newer)
    assert "kept" not in race.card.text
    assert "Remove all but codex" in race.keep(codex).buttons


def test_keep_works_while_others_run_and_the_offer_says_what_is_lost(race):
    claude, codex, pi = race.start("/race claude codex pi: fix it")
    race.finish(claude)
    race.finish(pi)
    codex.say("and this waits")

    offer = race.keep(claude)

    assert offer.text.splitlines()[2:] == [
        "• claude: what you kept stays here",
        "• codex: will be stopped, and its work lost",
        "• pi: loses 2 files, +14 −3",
    ]
    race.chat.tap(offer, "Remove all but claude")
    assert [each.path for each in assignments.of_machine(race.db, "")] == [claude.path]
    assert not race.db.execute("SELECT 1 FROM parked").fetchall()
    codex.disconnect()  # It was killed, on a machine where that cannot be proved.
    pi.say_goodbye()
    assert remove_worktrees(race, "codex", "pi") == [] and "pi · being removed" in race.card.text
    assert delete_topic(race, codex) == []
    [over] = delete_topic(race, pi)
    assert over.text == "🏁 The race is over. Removed codex and pi.\nLeft as a worktree: claude."
    assert [errand.step for errand in race.errands()] == ["clear"]
    assert races.every(race.db) == [] and not race.card.buttons and "pi · removed" in race.card.text


def test_the_offer_names_work_outside_the_directory_that_the_card_does_not_count(race):
    claude, _ = race.start()
    claude.end_turn()
    claude.report()
    race.advance()
    race.answer("measure", "claude", changes=replace(CHANGES, files=0), text="lib/util.py")

    [offer] = race.chat.open(race.card, "End the race…")

    assert "claude: loses its changes outside this workspace's directory (lib/util.py)" in offer.text


def test_an_offer_does_not_cover_work_that_was_asked_for_after_it(race):
    claude, codex = finished(race)
    offer = race.keep(claude)
    codex.say("go on")

    assert "Nothing was removed" in race.chat.tap(offer, "Remove all")

    [again] = race.advance()
    assert "codex: will be stopped" in again.text and again.buttons and race.errands() == []


def test_a_race_that_is_called_off_claims_only_what_was_removed(race):
    claude, codex = finished(race)
    race.chat.tap(race.chat.open(race.card, "End the race…")[0], "Remove all")
    for entrant in (claude, codex):
        entrant.say_goodbye()
    remove_worktrees(race, "claude", "codex", failing=["codex"])
    delete_topic(race, claude, is_refused=True)
    delete_topic(race, codex)
    assert "codex · not removed\nIt is locked." in race.card.text and races.every(race.db)

    race.chat.tap(race.chat.open(race.card, "End the race…")[0], "Remove all")

    [over] = remove_worktrees(race, "codex")
    assert "claude: Its topic is not deleted yet" in over.text


def test_an_entrant_that_is_still_starting_is_called_off_too(race):
    race.say("/race claude codex: fix it")
    race.make_worktrees()

    race.chat.tap(race.chat.open(race.card, "End the race…")[0], "Remove all")

    assert assignments.of_machine(race.db, "") == []
    assert "Removed claude and codex" in remove_worktrees(race, "claude", "codex")[0].text


def test_a_race_that_is_slow_to_begin_is_called_off_and_its_late_worktrees_go(race):
    race.say("/race claude codex: fix it")
    [begin], [card] = race.errands(), race.wait(3)

    race.chat.tap(card, "Call it off")
    race.report(RaceBegun(begin.race_id, tuple(RaceWorktree(a, f"/{a}", a) for a in begin.agents)))

    assert [errand.step for errand in race.errands()] == ["remove", "remove", "clear"]
    assert card.text == "🏁 No race began." and assignments.of_machine(race.db, "") == []


def test_a_race_can_end_with_its_entrants_left_as_they_are(race):
    finished(race)
    diff = race.card.buttons["Diff codex"]

    race.chat.tap(race.chat.open(race.card, "End the race…")[0], "End it, and remove none")

    assert "Left as worktrees: claude and codex" in race.advance()[0].text
    assert len(assignments.of_machine(race.db, "")) == 2 and race.rig.tap(diff) == "This race is over."


def test_deleting_the_first_workspace_ends_the_race_and_removes_nothing(race):
    entrants = finished(race)

    admin.execute(race.rig.tx, SETTINGS, AdminRequest("delete", "workspace", "delete", race.api.id))
    race.advance()

    assert races.every(race.db) == [] and all(bindings.get_live(race.db, each.id) for each in entrants)
    assert [errand.step for errand in race.errands(entrants[0])] == ["abandon"]


def test_a_keep_that_a_wiped_journal_lost_can_be_asked_for_again(race):
    finished(race)
    race.chat.tap(race.card, "Keep claude")
    race.api.deliver()

    race.api.journal = empty_store(JOURNAL_SCHEMA)
    race.api.connect()
    race.advance()

    assert "Keep claude" in race.card.buttons


def test_a_backup_s_entrant_that_had_no_prompt_yet_gets_none(race):
    race.say("/race claude codex: fix it")
    claude, _ = race.make_worktrees()

    resync.mark_as_backup(race.rig.tx)
    claude.connect()
    race.advance()

    assert claude.run_all() == [] and "restored from a backup" in race.card.text
