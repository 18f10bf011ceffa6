import os
import shutil

import pytest

from tests.support.cluster import make_repository
from tests.support.shipping import add_identity
from topicbus_follower.git import checkpointer


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setattr(checkpointer, "_TIMEOUT_S", 30)  # A busy machine must not cost a turn its checkpoint.
    make_repository(tmp_path / "work")
    return tmp_path.resolve() / "work"


@pytest.fixture
def work(repository, tmp_path, monkeypatch):
    """A repository to ship from, with an identity and a changed file. Forge programs are only in bin/."""
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name: which(name, path=tmp_path / "bin"))
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("HOME", str(tmp_path))
    add_identity(repository)
    (repository / "a").write_text("two\n")
    return repository
