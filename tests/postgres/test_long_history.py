"""Daily reads must not grow with the history. They are judged by the rows that they touch, not by time."""

import pytest

from tests.leader.rig import Rig
from topicbus_leader.store import history, records

pytestmark = pytest.mark.postgres

COPIES = 3000
ROWS_READ = (
    "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class "
    "WHERE relname LIKE 'turns%' OR relname LIKE 'events%'"
)


def test_a_prompt_reads_few_rows_of_a_long_history_whose_pages_miss_no_turn():
    rig = Rig()
    api = rig.workspace("api").connect()
    api.say("work")
    api.run_all()
    for table, key, rest in (("turns", "id", "workspace_id, rank, ended_at"), ("events", "turn_id", "at")):
        rig.db.execute(
            f"INSERT INTO {table} ({key}, {rest}, body) SELECT {key} || '/' || copy, {rest}, body "
            f"FROM {table}, generate_series(1, {COPIES}) AS copy WHERE {key} IS NOT NULL"
        )
    rig.db.execute("ANALYZE turns, events")
    before = rig.db.execute(ROWS_READ).fetchone()[0]

    api.say("more")
    assert api.run_all() == ["more"] == [records.last_ended_turn(rig.db, api.id).text]

    assert 0 < rig.db.execute(ROWS_READ).fetchone()[0] - before < COPIES
    numbers = [number for number, _, _ in history.ended_turns(rig.db, api.id, 0)]
    assert numbers == sorted(set(numbers), reverse=True) and len(numbers) == COPIES + 2
