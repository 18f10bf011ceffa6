import pytest

from tests.support.wire import Wire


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
