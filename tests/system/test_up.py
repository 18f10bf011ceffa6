"""`topicbus up` keeps a leader and the config's followers running."""

import os
import signal
import socket

import pytest

from tests.support.cluster import is_running, wait_for


def list_workspaces(cluster, *names):
    cluster.home.state.mkdir()
    tables = [f'[[workspaces]]\npath = "~/{name}"\nhandler = "handlers:obey"\n' for name in names]
    cluster.home.config_file.write_text("".join(tables))


@pytest.mark.long
def test_up_restarts_what_fails_tells_systemd_and_stops_in_order(cluster):
    list_workspaces(cluster, "api", "missing")
    cluster.configure(frozen_after=2)
    api = cluster.workspace("api")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address := str(cluster.root / "notify"))
        systemd.settimeout(40)
        up = cluster.spawn("up", NOTIFY_SOCKET=address, WATCHDOG_USEC="3000000")
        heard = list(iter(lambda: systemd.recv(100), b"READY=1"))
        assert cluster.status()["leader"] and set(heard) <= {b"WATCHDOG=1"} == {systemd.recv(100)}
        environment = api.ask("env").text
        assert "LANG=" in environment and "NOTIFY_SOCKET" not in environment
        assert "already running" in cluster.refused("up")

        os.kill(api.status["pid"], signal.SIGKILL)
        os.kill(cluster.status()["leader"]["pid"], signal.SIGSTOP)
        assert api.ask("still there").text == "echo: still there"
        up.wait_for_log("missing ended with status 2; starting it again in 4 s")
        pids = api.status["pid"], cluster.status()["leader"]["pid"]
        assert up.stop() == 0 and not any(map(is_running, pids))
    assert up.log.rindex("api is offline") < up.log.rindex("Stopping")


def test_up_leaves_a_disconnected_workspace_stopped(cluster):
    list_workspaces(cluster, "api")
    api, up = cluster.workspace("api"), cluster.spawn("up")
    cluster.user.tap(api.ask("/disconnect"), "Disconnect")

    up.wait_for_log("is not started again")
    assert {each.pid for each in cluster.descendants()} == {up.pid, cluster.status()["leader"]["pid"]}


def test_under_up_a_relative_program_does_not_depend_on_where_up_was_started(cluster):
    cluster.home.state.mkdir()
    cluster.home.config_file.write_text('[[workspaces]]\npath = "~/api"\nexec = "./run"\n')
    api = cluster.workspace("api")
    for directory, who in ((api.path, "its own"), (cluster.root, "another")):
        (directory / "run").write_text(f"#!/bin/sh\necho {who}\n")
        (directory / "run").chmod(0o755)
    cluster.spawn("up", wrapper=("sh", "-c", 'cd && exec "$@"', "sh"))

    assert api.ask("whose?").text == "its own"


@pytest.mark.installed
def test_nothing_outlives_a_killed_up(cluster):
    list_workspaces(cluster, "api")
    api, up = cluster.workspace("api"), cluster.spawn("up")
    api.ask("hi")
    assert len(cluster.descendants()) == 3  # Itself, the leader and the follower.
    up.kill()

    wait_for(lambda: not cluster.descendants())
