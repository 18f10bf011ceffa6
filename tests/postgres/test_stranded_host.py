"""A host that starts while it cannot use its database, or reach the leader."""

import pytest

from tests.support.cluster import wait_for
from tests.support.postgres import PASSWORD
from topicbus_shared.config.home import make_private

pytestmark = pytest.mark.postgres


@pytest.fixture
def wrong(database):
    return {"TOPICBUS_STORE": database.replace(PASSWORD, "a-wrong-password")}


def test_a_promoted_leader_with_a_wrong_password_makes_way(cluster, wrong):
    make_private(cluster.home.state)  # As a follower would have.
    promoted = cluster.spawn("leader", "--promoted", **wrong)
    watch = cluster.spawn("status", "--watch", **wrong)
    watch.wait_for_log("password authentication failed")

    assert promoted.exit_status() == 1
    assert "password authentication failed" in promoted.log and "a-wrong-password" not in promoted.log
    assert watch.running


@pytest.mark.long
def test_a_restart_ends_on_a_host_that_finds_no_leader(cluster):
    cluster.lead()  # It has no `listen`.
    attic = {"TOPICBUS_HOME": str(cluster.root / "attic"), "TOPICBUS_MACHINE": "attic"}
    cluster.spawn("up", **attic)
    wait_for(lambda: "has the lease" in cluster.ok("status", **attic))

    assert "leader or standby" in cluster.ok("restart", **attic)
