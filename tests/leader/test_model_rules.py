"""The model's rules, and that its stored events always add up to its stored state."""

import functools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.stores import empty_store
from topicbus_leader.model import commands as c
from topicbus_leader.model.commands import Refusal, Rule
from topicbus_leader.model.decider import decide, decide_all
from topicbus_leader.model.project_rules import root_for
from topicbus_leader.model.projector import apply_event
from topicbus_leader.model.state import ModelState, TurnState, WorkspaceRecord
from topicbus_leader.model.turn_rules import MAX_WAITING
from topicbus_leader.store import approval_records, engine, event_log, records, schema
from topicbus_protocol.items import ApprovalAsked, Option
from topicbus_shared.db.transaction import Tx

NOW = 1000.0
ASKED = ApprovalAsked("r", "t", "May I?", (Option("y", "Yes"),))
OPEN = [c.CreateWorkspace(name, f"/p/{name}", name, "/p", "p") for name in "ab"]
PROMPT, START = c.QueueTurn("a", "t", "hi"), c.StartTurn("a", "t")
ASK, ANSWER = c.OpenApproval("a", "t", "r", ASKED), c.CloseApproval("a", "t", "r", "Yes")
DONE, FAIL = (c.EndTurn("a", "t", state) for state in (TurnState.ANSWERED, TurnState.FAILED))
SETTLE, SNOOZE, PIN, ARCHIVE = c.Settle("a"), c.Snooze("a", NOW + 60), c.Pin("a"), c.Archive("a")


def after(*steps, state=None, now=NOW):
    """The state after these steps in a project with the workspaces a and b, or their refusal."""
    decided = decide_all(state or ModelState(), steps if state else [*OPEN, *steps], now)
    return decided if isinstance(decided, Refusal) else decided[1]


def a(*steps, **options):
    return after(*steps, **options).workspaces["a"]


@pytest.mark.parametrize(
    ("steps", "rule"),
    [
        ([c.QueueTurn("z", "t", "hi")], Rule.UNKNOWN_WORKSPACE),
        ([c.DeleteWorkspace("a"), PROMPT], Rule.UNKNOWN_WORKSPACE),
        ([c.DeleteWorkspace("a"), PIN], Rule.UNKNOWN_WORKSPACE),
        (OPEN[:1], Rule.WORKSPACE_EXISTS),
        ([PROMPT, PROMPT], Rule.TURN_EXISTS),
        ([START], Rule.UNKNOWN_TURN),
        ([PROMPT, c.StartTurn("b", "t")], Rule.FOREIGN_TURN),
        ([PROMPT, START, START], Rule.TURN_STARTED),
        ([PROMPT, FAIL, START], Rule.TURN_ENDED),
        ([c.CreateProject("q", "/p")], Rule.ROOT_TAKEN),
        ([c.CreateProject("q", "/q"), c.UpdateProject("q", root="/p")], Rule.ROOT_TAKEN),
        ([c.DeleteProject("p")], Rule.PROJECT_NOT_EMPTY),
        ([c.DeleteProject("p", force=True), c.UpdateProject("p", title="x")], Rule.UNKNOWN_PROJECT),
        ([c.UpdateWorkspace("a", project_id="q")], Rule.UNKNOWN_PROJECT),
        ([ARCHIVE, ARCHIVE], Rule.ALREADY_ARCHIVED),
        ([c.Unarchive("a")], Rule.NOT_ARCHIVED),
        ([ARCHIVE, SETTLE], Rule.ARCHIVED),
        ([PROMPT, SETTLE], Rule.PROMPT_WAITING),
        ([PROMPT, START, SETTLE], Rule.TURN_RUNNING),
        ([PROMPT, START, ASK, SETTLE], Rule.APPROVAL_OPEN),
        ([PROMPT, START, ASK, SNOOZE], Rule.APPROVAL_OPEN),
        ([c.Snooze("a", NOW)], Rule.TIME_PAST),
        ([c.Snooze("a", float("nan"))], Rule.TIME_PAST),
    ],
)
def test_a_refusal_names_its_rule(steps, rule):
    assert after(*steps).rule is rule


def test_a_full_queue_refuses_new_prompts_but_not_moved_ones():
    full = ModelState(workspaces={"a": WorkspaceRecord("a", "p", "/a", "a", waiting=MAX_WAITING)})

    assert decide(full, PROMPT, NOW).rule is Rule.QUEUE_FULL
    assert len(decide(full, c.QueueTurn("a", "t", "hi", accepted_before=True), NOW)) == 1


def test_a_deleted_project_frees_its_root_and_takes_its_workspaces():
    state = after(c.DeleteProject("p", force=True), c.CreateProject("q", "/p"))

    assert [record.deleted for record in (*state.workspaces.values(), *state.projects.values())] == [
        True
    ] * 3 + [False]


@pytest.mark.parametrize(
    ("path", "checkout", "root"),
    [
        ("/p/a/part/x", "/p/a", "/p/a/part"),
        ("/p/new", "/p/new", "/p/new"),
        ("/p/new", None, "/p"),
        ("/elsewhere/worktree", "/p/a", "/p"),
    ],
)
def test_a_new_workspace_joins_the_nearest_project_of_its_checkout(path, checkout, root):
    assert root_for(after(c.CreateProject("q", "/p/a/part")), "", path, checkout) == root


def test_two_machines_may_have_the_same_root():
    assert len(after(c.CreateProject("q", "/p", machine="far")).projects) == 2


@pytest.mark.parametrize(("skew_s", "blocks"), [(119, True), (121, False), (-119, True), (-121, False)])
def test_an_unclaimed_prompt_blocks_settling_for_two_minutes_either_way(skew_s, blocks):
    settled = after(SETTLE, state=after(PROMPT), now=NOW + skew_s)

    assert isinstance(settled, Refusal) == blocks
    assert blocks or settled.workspaces["a"].waiting == 1


def test_a_prompt_that_a_follower_is_about_to_start_blocks_however_old():
    assert after(c.Settle("a", online=True), state=after(PROMPT), now=NOW + 999).rule is Rule.PROMPT_WAITING


def test_a_failed_start_lifts_the_block_at_once():
    settled = a(PROMPT, c.QueueTurn("a", "u", "next"), START, FAIL, SETTLE)

    assert (settled.settled_at, settled.waiting) == (NOW, 1)


def test_settling_again_keeps_the_first_time():
    assert a(SETTLE, state=after(SETTLE), now=NOW + 5).settled_at == NOW


def test_an_answered_approval_is_not_open():
    assert a(PROMPT, START, ASK, ANSWER, SNOOZE).snoozed_until == NOW + 60


@pytest.mark.parametrize("command", [c.QueueTurn("a", "u", "more"), START, ASK, PIN])
def test_a_prompt_a_turn_an_approval_or_a_pin_unsettles(command):
    settled = after(SETTLE, state=after(PROMPT), now=NOW + 999)

    assert a(command, state=settled).settled_at is None


@pytest.mark.parametrize(
    ("command", "wakes"),
    [(c.QueueTurn("a", "u", "more"), True), (ASK, True), (FAIL, True), (PIN, True), (DONE, False)],
)
def test_a_prompt_an_approval_a_failure_or_a_pin_wakes(command, wakes):
    assert a(PROMPT, START, SNOOZE, command).is_snoozed(NOW) != wakes


def test_settling_unpins():
    assert a(PIN).pinned and not a(PIN, SETTLE).pinned


workspace_ids, turns, projects, roots = map(st.sampled_from, ("ab", "tuv", "pqr", ["/p", "/q"]))
plain = (c.DeleteWorkspace, c.Archive, c.Unarchive, c.Settle, c.Unsettle, c.Wake, c.Pin, c.Unpin)
commands = st.one_of(
    st.builds(c.CreateWorkspace, workspace_ids, st.just("/x"), st.just("x"), roots, projects),
    st.builds(c.CreateProject, projects, roots),
    st.builds(c.UpdateProject, projects, root=roots, model=st.sampled_from(["", "m"])),
    st.builds(c.DeleteProject, projects, st.booleans()),
    st.builds(c.UpdateWorkspace, workspace_ids, st.text(max_size=2), projects),
    st.builds(lambda kind, workspace: kind(workspace), st.sampled_from(plain), workspace_ids),
    st.builds(c.Snooze, workspace_ids, st.floats(0, 2 * NOW)),
    st.builds(c.QueueTurn, workspace_ids, turns, st.text(max_size=3)),
    st.builds(c.StartTurn, workspace_ids, turns),
    st.builds(c.EndTurn, workspace_ids, turns, st.sampled_from([TurnState.ANSWERED, TurnState.FAILED])),
    st.sampled_from([ASK, ANSWER]),
)
batches = st.lists(
    st.tuples(st.integers(0, 40).map(str), st.floats(0, 2 * NOW), st.lists(commands, min_size=1, max_size=3)),
    min_size=5,
    max_size=30,
)


def open_store():
    engine.execute(Tx(db := empty_store(schema.STORE_SCHEMA)), *OPEN)
    return db


def execute(db, command_id, now, steps):
    tx = Tx(db)
    tx.now = now
    return engine.execute(tx, *steps, command_id=command_id, result=f"at {now}")


def stored(db):
    return records.load_for(db, [PIN, ASK, *(c.StartTurn("a", turn) for turn in "tuv")]), list(
        event_log.after(db)
    )


@given(batches)
def test_replaying_the_events_gives_the_stored_state(batches):
    db = open_store()
    for batch in batches:
        execute(db, *batch)
    state, log = stored(db)

    assert functools.reduce(apply_event, (entry.event for entry in log), ModelState()) == state
    live = [record.root for record in state.projects.values() if not record.deleted]
    assert len(set(live)) == len(live)
    for workspace in state.workspaces.values():
        assert workspace.waiting + workspace.running == len(records.open_turns(db, workspace.id))
        assert workspace.deleted or not state.projects[workspace.project_id].deleted
        assert workspace.settled_at is None or not (
            workspace.pinned or workspace.running or approval_records.open_in(db, workspace.id)
        )


@given(batches)
def test_a_repeated_id_or_a_refused_compound_changes_nothing(batches):
    db = open_store()
    first = {}
    for batch in batches:
        before, receipt = stored(db), execute(db, *batch)

        assert receipt.repeated == (batch[0] in first)
        assert (receipt.refusal, receipt.result) == first.setdefault(
            batch[0], (receipt.refusal, receipt.result)
        )
        assert receipt.applied or stored(db) == before
