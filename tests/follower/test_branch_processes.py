"""/branch with real followers: the reply does not depend on what the new follower logs."""

import pytest

from tests.support.cluster import HANDLER, free_port, make_repository, wait_for


@pytest.mark.parametrize("is_joined", [False, True], ids=["on the leader's machine", "on a joined machine"])
def test_branch_is_reported_as_done_when_followers_log_only_warnings(cluster, is_joined):
    if is_joined:
        cluster.configure(listen=f"127.0.0.1:{free_port()}")
    cluster.lead()
    make_repository(cluster.root / "api")
    join = ("--join", cluster.invite("--name", "laptop")) if is_joined else ()
    env = cluster.far("laptop") if is_joined else {}
    api = cluster.workspace("api", *HANDLER, "--allow-branch", *join)
    api.start(wait=False, TOPICBUS_LOG_LEVEL="warning", **env)
    wait_for(lambda: api.messages)

    api.say("/branch idea")

    assert "now serves" in wait_for(lambda: api.saying("api.worktrees"))[0].text
    assert cluster.workspace("api-idea", directory="api.worktrees/idea").status["online"]
