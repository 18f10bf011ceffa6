import pytest

from tests.leader.rig import Rig


@pytest.fixture
def rig():
    return Rig()
