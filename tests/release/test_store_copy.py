"""A release's store moves to PostgreSQL and back, and the work that was open in it goes on."""

import pytest

from tests.release import test_stored_work
from tests.release.support.cluster import query

pytestmark = pytest.mark.postgres


def everything(store):
    """The rows and counters, but for the `leader` row, whose epoch a move raises."""
    names = query(store, "SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'leader'")
    rows = {name: query(store, f"SELECT * FROM {name}") for (name,) in names}
    rows["sqlite_sequence"] = [row for row in rows["sqlite_sequence"] if row[1]]
    rows["requests"] = query(store, "SELECT rowid, * FROM requests")
    return {name: sorted(map(tuple, found), key=repr) for name, found in rows.items()}


def test_a_round_trip_changes_no_row_or_counter(home, cluster, database):
    cluster.run("store", "copy", database)
    (retired,) = cluster.state.glob("leader.db*")
    cluster.run("store", "copy", "sqlite")

    before = everything(retired)
    assert before["blobs"] and before["outbox"] and before["deliveries"]
    assert everything(cluster.store) == before


@pytest.mark.parametrize("goes_back", [False, True])
def test_waiting_prompts_files_and_buttons_survive(home, cluster, database, goes_back):
    parked = cluster.json("parked")
    cluster.run("store", "copy", database)
    if goes_back:
        cluster.run("store", "copy", "sqlite")
    assert cluster.store.exists() == goes_back
    assert cluster.json("parked") == parked

    test_stored_work.test_waiting_prompts_run_once_and_in_the_stored_order(home, cluster)

    test_stored_work.wait_until("the outbox's file", lambda: cluster.sim.calls("sendDocument"))
    cluster.tap(home.message("card Pin"), "Pin")
    test_stored_work.wait_until("the pin", lambda: cluster.status_of("plain").pinned)
