import os

import pytest

from tests.support.cluster import make_repository
from topicbus_follower.git import checkpointer


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setattr(checkpointer, "_TIMEOUT_S", 30)  # A busy machine must not cost a turn its checkpoint.
    make_repository(tmp_path / "work")
    return tmp_path.resolve() / "work"
