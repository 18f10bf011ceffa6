"""The database's password reaches no agent and no output, wherever it is given."""

import json

import pytest

from tests.support.cluster import make_repository
from tests.support.postgres import PASSWORD
from topicbus.testing import wait_for

pytestmark = pytest.mark.postgres


@pytest.mark.parametrize("form", ["variable", "parameter", "PGPASSWORD", "config"])
def test_agents_checks_and_hooks_lack_it_and_a_promoted_leader_has_it(cluster, database, form):
    bare = database.replace(f":{PASSWORD}", "")
    cluster.env |= {
        "variable": {},
        "parameter": {"TOPICBUS_STORE": f"{bare}?password={PASSWORD}"},
        "PGPASSWORD": {"TOPICBUS_STORE": bare, "PGPASSWORD": PASSWORD},
        "config": {"TOPICBUS_STORE": "", "DATABASE_URL": database},
    }[form]
    if form == "config":
        cluster.home.config_file.parent.mkdir(exist_ok=True)
        cluster.home.config_file.write_text(f'store = "{database}"\n')
    make_repository(repository := cluster.root / "api")
    (hook := repository / ".git/hooks/post-checkout").write_text(
        f"#!/bin/sh\nenv > {cluster.root}/hook.env\n"
    )
    hook.chmod(0o700)
    agent = f"sh -c 'env > {cluster.root}/agent.env; echo ran'"
    flags = (
        "--exec",
        agent,
        "--check",
        f"env > {cluster.root}/check.env",
        "--worktree",
        "side",
        "--name",
        "api",
    )
    api = cluster.workspace("api", *flags, promote=True)
    cluster.spawn("follow", str(repository), *api.arguments)
    wait_for(lambda: "api" in cluster.topic_names())
    tap = cluster.spawn("tap")
    tap.wait_for_log("Listening")

    assert "ran" in cluster.ok("send", "api", "go", "--wait")
    api.say("/check")

    for name in ("hook", "agent", "check"):
        file = cluster.root / f"{name}.env"
        wait_for(lambda file=file: file.exists() and "PATH=" in file.read_text())
        assert PASSWORD not in file.read_text()
    for command in (
        "status",
        "status --json",
        "doctor",
        "events",
        "service install --print --manager systemd",
    ):
        done = cluster.run(*command.split())
        assert done.stdout and PASSWORD not in done.stdout + done.stderr
    assert PASSWORD not in cluster.home.leader_log.read_text()
    # An agent's own `topicbus` commands still find the store.
    status = cluster.ok("status", "--json", TOPICBUS_STORE="", PGPASSWORD="")
    assert [each["name"] for each in json.loads(status)["workspaces"]] == ["api"]


def test_the_children_of_up_find_the_store(cluster):
    (api := cluster.root / "api").mkdir()
    cluster.home.config_file.parent.mkdir(exist_ok=True)
    agent = "sh -c 'env > agent.env; echo ran'"
    cluster.home.config_file.write_text(f'[[workspaces]]\npath = "{api}"\nexec = "{agent}"\n')
    cluster.spawn("up")
    wait_for(lambda: "api" in cluster.topic_names())

    assert "ran" in cluster.ok("send", "api", "go", "--wait")
    assert PASSWORD not in (api / "agent.env").read_text()
    assert not cluster.home.store.exists()
