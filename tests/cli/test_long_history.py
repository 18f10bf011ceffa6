"""A history is printed as it is read, and is the same as if it had been built whole."""

import contextlib
import json
import sqlite3
import tracemalloc

import pytest

from topicbus.cli.output.results import print_history
from topicbus.cli.output.terminal import format_time
from topicbus_leader import api
from topicbus_leader.model.commands import CreateWorkspace, EndTurn, QueueTurn, StartTurn
from topicbus_leader.model.state import TurnState
from topicbus_leader.store import engine
from topicbus_shared.config.home import Home
from topicbus_shared.db import sqlite
from topicbus_shared.db.transaction import Tx


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "config.toml", tmp_path)


@pytest.fixture
def store(home):
    with contextlib.closing(sqlite.open_for_writing(home.store, api.STORE_SCHEMA, check=False)) as db:
        db.execute("PRAGMA synchronous=OFF")
        assert engine.execute(Tx(db), CreateWorkspace("w", "/é", "api", "/é", "p")).applied
        yield db


def add_turns(store, *answers):
    for number, answer in enumerate(answers):
        tx, turn_id = Tx(store), f"t{number}"
        tx.now = 1000.0
        steps = QueueTurn("w", turn_id, "a\nb"), StartTurn("w", turn_id)
        assert engine.execute(tx, *steps, EndTurn("w", turn_id, TurnState.ANSWERED, answer)).applied


def show(home, as_json):
    print_history(api.read_workspace(home, "w"), api.read_history(home, "w"), as_json=as_json)


@pytest.mark.parametrize("answers", [(), ("one",), ("\né\x1b\n", "")])
def test_the_json_is_one_document(home, store, capsys, answers):
    add_turns(store, *answers)
    show(home, as_json=True)

    turns = [
        {"id": f"t{number}", "prompt": "a\nb", "state": "answered", "sent_at": 1000.0, "ended_at": 1000.0}
        | {"answer": answer, "detail": "", "approvals": []}
        for number, answer in enumerate(answers)
    ]
    assert capsys.readouterr().out == json.dumps({"name": "api", "path": "/é", "turns": turns}) + "\n"


def test_the_markdown_has_one_empty_line_between_blocks(home, store, capsys):
    add_turns(store, f"\né\x1b 123456:{'x' * 35}\n", "")
    show(home, as_json=False)

    first, second = (f"## {format_time(1000)} · answered · t{number}\n\n> a\n> b" for number in range(2))
    assert capsys.readouterr().out == f"# api\n\n`/é`\n\n{first}\n\né\\x1b <token>\n\n{second}\n"


@pytest.mark.parametrize("as_json", [False, True])
def test_memory_follows_the_longest_turn_and_not_their_number(home, store, as_json):
    add_turns(store, *["x" * 50_000] * 60)
    show_to = home.state / "out"
    with show_to.open("w") as output, contextlib.redirect_stdout(output):
        api.read_history, api.read_workspace  # noqa: B018 (Their imports are not to be counted.)
        tracemalloc.start()
        show(home, as_json)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()

    assert peak < 1_000_000 < show_to.stat().st_size / 3


def test_a_history_that_waits_for_its_pager_lets_the_log_be_emptied(home, store):
    add_turns(store, "one", "two", "three")
    history = api.read_history(home, "w")
    assert next(history).answer == "one"

    store.execute("DELETE FROM turns WHERE id = 't1'")
    with contextlib.closing(sqlite3.connect(home.store, timeout=0)) as other:
        assert other.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone() == (0, 0, 0)
    assert [turn.answer for turn in history] == ["three"]


def test_pages_of_events_are_bounded_by_size_and_miss_none(home, store):
    add_turns(store, *["x" * 900_000] * 7)
    pages, after = [], 0
    while entries := api.read_events(home, after)[0]:
        pages.append(entries)
        after = entries[-1].seq

    assert [entry.seq for page in pages for entry in page] == list(range(1, after + 1))
    assert [sum(hasattr(entry.event, "answer") for entry in page) for page in pages] == [3, 3, 1]
