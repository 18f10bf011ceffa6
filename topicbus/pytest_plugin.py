"""The `topicbus_cluster` fixture. pytest loads this wherever topicbus is installed, so it imports little."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from topicbus.testing import Cluster


@pytest.fixture
def topicbus_cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator["Cluster"]:
    """A simulated Telegram and a running leader. Whatever the test starts through it is ended afterwards."""
    from topicbus.testing import Cluster

    with contextlib.closing(Cluster(tmp_path_factory.mktemp("topicbus"))) as cluster:
        cluster.lead()
        yield cluster
        for name, log in cluster.logs().items():
            print(f"--- {name}\n{log[-3000:]}")
