import pytest

from tests.release.support.cluster import INSTALLED


@pytest.fixture
def commands(pytestconfig):
    """The command of each version."""
    folder = pytestconfig.getoption("release")
    assert folder, "These tests need an install of the release. Run them with `make test-release`."
    return {"released": (str(folder.resolve() / "bin/topicbus"),), "current": INSTALLED}
