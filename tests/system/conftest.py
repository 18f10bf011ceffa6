import subprocess
from pathlib import Path

import pytest

from tests.support.cluster import HANDLER, SCRIPTED, make_repository, need_namespaces
from tests.support.wire import Wire


@pytest.fixture
def agent(cluster, leader):
    """A workspace served by tests/support/scripted_agent.py over ACP, under a leader."""
    return cluster.follow("api", "--acp", SCRIPTED)


@pytest.fixture
def repo(cluster, leader):
    """A workspace in a git repository whose one commit has the files `a` and `b`."""
    make_repository(cluster.root / "api", b="keep\n")
    return cluster.follow("api", *HANDLER, "--allow-branch")


@pytest.fixture
def wire(cluster):
    """Makes raw connections to the leader."""
    made = []

    def connect():
        made.append(Wire(cluster.home))
        return made[-1]

    yield connect
    for each in made:
        each.socket.close()


@pytest.fixture
def small_disk(cluster):
    """Puts the home on a disk of 16 MB that only this cluster sees. Returns the home as the test sees it."""
    need_namespaces()
    cluster.home.state.mkdir()
    script = 'mount -t tmpfs -o size=16m small "$0" && echo mounted && read line'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, cluster.home.state]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        cluster.wrapper = ("nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials")
        yield Path(f"/proc/{holder.pid}/root{cluster.home.state}")
