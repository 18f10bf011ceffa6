"""A race's git work is tested with real repositories, and a follower in this process."""

import pytest

from tests.follower.races.life import first_workspace, under_up_with_two_agents
from tests.support.cluster import git


@pytest.fixture(autouse=True)
def two_files_and_two_agents_under_up(monkeypatch, repository):
    (repository / "b").write_text("one\n")
    git(repository, "add", "b")
    git(repository, "commit", "-qm", "b")
    under_up_with_two_agents(monkeypatch.setattr)


@pytest.fixture
def first(tmp_path, repository):
    return first_workspace(tmp_path)
