"""The decider and projector, and their commit."""

import contextlib
import functools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from topicbus_leader import store
from topicbus_leader.orchestration import engine, records
from topicbus_leader.orchestration.commands import EndTurn, OpenWorkspace, RequestTurn, Rule, StartTurn
from topicbus_leader.orchestration.decider import MAX_WAITING, decide, decide_all
from topicbus_leader.orchestration.projector import project
from topicbus_leader.orchestration.state import State, TurnState, Workspace
from topicbus_shared import schema
from topicbus_shared.database import Tx

OPEN = [OpenWorkspace(name, f"/{name}", name, "p", "/") for name in "ab"]
REQUEST = RequestTurn("a", "t", "hi")

spaces, turns = st.sampled_from("ab"), st.sampled_from("tuv")
commands = st.one_of(
    st.sampled_from(OPEN),
    st.builds(RequestTurn, spaces, turns, st.text(max_size=3)),
    st.builds(StartTurn, spaces, turns),
    st.builds(EndTurn, spaces, turns, st.sampled_from([TurnState.ANSWERED, TurnState.INTERRUPTED])),
)


@pytest.mark.parametrize(
    ("steps", "rule"),
    [
        ([REQUEST], Rule.UNKNOWN_WORKSPACE),
        ([*OPEN, REQUEST, REQUEST], Rule.TURN_EXISTS),
        ([*OPEN, StartTurn("a", "t")], Rule.UNKNOWN_TURN),
        ([*OPEN, REQUEST, StartTurn("b", "t")], Rule.FOREIGN_TURN),
        ([*OPEN, REQUEST, StartTurn("a", "t"), StartTurn("a", "t")], Rule.TURN_STARTED),
        ([*OPEN, REQUEST, EndTurn("a", "t", TurnState.FAILED), StartTurn("a", "t")], Rule.TURN_ENDED),
    ],
)
def test_a_refusal_names_its_rule(steps, rule):
    assert decide_all(State(), steps).rule is rule


def test_a_full_queue_refuses_new_prompts_but_not_moved_ones():
    full = State(workspaces={"a": Workspace("a", "p", "/a", "a", waiting=MAX_WAITING)})

    assert decide(full, REQUEST).rule is Rule.QUEUE_FULL
    assert len(decide(full, RequestTurn("a", "t", "hi", inherited=True))) == 1


@pytest.fixture(scope="module")
def db(tmp_path_factory):
    path = tmp_path_factory.mktemp("store") / "leader.db"
    with contextlib.closing(schema.open_for_writing(path, store.SCHEMA, check=True)) as connection:
        yield connection


@given(
    st.lists(
        st.tuples(st.sampled_from("0123456789"), st.lists(commands, min_size=1, max_size=2)), max_size=25
    )
)
def test_the_stored_state_is_the_sum_of_the_stored_events(db, batches):
    db.execute("BEGIN")
    try:
        first = {}
        for command_id, steps in batches:
            before = list(engine.history(db))
            receipt = engine.execute(Tx(db), *steps, command_id=command_id)
            assert receipt.repeated == (command_id in first)
            assert receipt.refusal == first.setdefault(command_id, receipt.refusal)
            assert receipt.applied or list(engine.history(db)) == before

        replayed = functools.reduce(project, engine.history(db), State())
        assert records.load(db, [*OPEN, *(StartTurn("a", turn) for turn in "tuv")]) == replayed
        for space in replayed.workspaces.values():
            assert space.waiting + space.running == len(records.open_turns(db, space.id))
    finally:
        db.rollback()
