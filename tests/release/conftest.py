"""Guards for what has been released. docs/reference/releases.md says what they promise."""

import contextlib
from pathlib import Path

import pytest

from tests.release.support.cluster import Cluster
from tests.release.support.released_home import RELEASES, ReleasedHome


def pytest_addoption(parser):
    parser.addoption("--release", type=Path, help="a release's virtual environment, for tests/release/mixed")


def pytest_ignore_collect(collection_path, config):
    """The mixed-version tests need git history. `make test-release` names their folder, and so runs them."""
    is_mixed = collection_path == Path(__file__).parent / "mixed"
    return (is_mixed and not config.getoption("release", None)) or None


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    """The folder of one release's fixtures."""
    return request.param


@pytest.fixture
def cluster(tmp_path_factory):
    with contextlib.closing(Cluster(tmp_path_factory.mktemp("release"))) as cluster:
        yield cluster
        logs = cluster.logs()
    for name, log in logs.items():
        print(f"--- {name}\n{log[-3000:]}")
    assert [name for name, log in logs.items() if "Traceback" in log] == []


@pytest.fixture
def home(release, cluster):
    """The release's stores and chat in the cluster, with no process started."""
    return ReleasedHome(release, cluster).install_stores()
