import pytest

from tests.support.cluster import HANDLER, SCRIPTED, make_repository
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
