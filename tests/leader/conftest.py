import pytest

from tests.leader.chat import Chat
from tests.leader.rig import Rig


@pytest.fixture
def rig():
    return Rig()


@pytest.fixture
def chat(rig):
    return Chat(rig)
