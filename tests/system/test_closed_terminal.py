"""Closing the terminal is a clean exit, as Ctrl-C is. Each command here has a pty as its own terminal."""

import contextlib
import os
import pty
import signal
import subprocess
import sys

import pytest

from tests.support.cluster import HANDLER, TOPICBUS, query, wait_for

# Makes the pty on stdin the controlling terminal, as a login does.
TAKE_TERMINAL = "import os, sys; os.login_tty(0); os.execvp(sys.argv[1], sys.argv[1:])"


@contextlib.contextmanager
def in_terminal(cluster, *command):
    """Yields the process, and the end of the pty that a terminal window holds."""
    ours, theirs = pty.openpty()
    with open(ours, "rb", 0) as window, open(theirs, "r+b", 0) as terminal:
        env = cluster.env | {"TMPDIR": str(cluster.root)}
        process = subprocess.Popen(
            [sys.executable, "-S", "-c", TAKE_TERMINAL, *command], stdin=terminal, env=env, cwd=cluster.root
        )
        try:
            yield process, window
        finally:
            process.kill()
            process.wait()


def hang_up(process, window):
    """Closes the terminal. Returns the exit status, after further SIGHUPs such as a shell passes on."""
    window.close()
    wait_for(lambda: process.send_signal(signal.SIGHUP) or process.poll() is not None)
    return process.returncode


def test_a_follower_ends_its_turn_and_says_goodbye(cluster):
    cluster.configure(exit_grace=0)
    cluster.lead()
    api = cluster.workspace("api")
    with in_terminal(cluster, TOPICBUS, "follow", "api", *HANDLER) as (process, window):
        api.hold()
        assert hang_up(process, window) == 0

    api.hears("Its follower was stopped")
    assert query(cluster.home.store, "SELECT left_cleanly FROM links")


def test_under_nohup_a_follower_works_on(cluster, leader):
    api = cluster.workspace("api")
    with in_terminal(cluster, "nohup", TOPICBUS, "follow", "api", *HANDLER) as (process, window):
        api.ask("one")
        window.close()
        process.send_signal(signal.SIGHUP)
        assert api.ask("two").text == "echo: two"
        process.terminate()
        assert process.wait(40) == 0


def test_a_follower_that_gets_no_signal_works_on_and_its_handler_may_print(cluster, leader):
    api = cluster.workspace("api")
    (api.path / "loud.py").write_text("async def f(turn):\n    print(turn.text)\n    return turn.text")
    ignoring = ("sh", "-c", "trap '' HUP; exec \"$@\"", "sh")
    with in_terminal(cluster, *ignoring, TOPICBUS, "follow", "api", "--handler", "loud:f") as (
        process,
        window,
    ):
        api.ask("one")
        window.close()
        assert api.ask("two").text == "two"
        process.terminate()
        assert process.wait(40) == 0


@pytest.mark.parametrize("command", ["leader", "up"])
def test_a_leader_stops(cluster, command):
    with in_terminal(cluster, TOPICBUS, command) as (process, window):
        wait_for(lambda: cluster.sim.calls("getUpdates"))
        assert hang_up(process, window) == 0

    assert not cluster.home.leader_record.exists()


def test_the_demo_stops_and_leaves_nothing(cluster):
    (cluster.root / "api").mkdir()
    with in_terminal(cluster, TOPICBUS, "demo", "--port", "0", "api") as (process, window):
        os.set_blocking(window.fileno(), False)
        screen = bytearray()
        wait_for(lambda: screen.extend(window.read(65536) or b"") or b"Ctrl-C stops" in screen)
        assert hang_up(process, window) == 0

    assert not list(cluster.root.glob("topicbus-demo-*")) and not cluster.descendants()
