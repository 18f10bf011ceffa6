import pytest

from tests.leader.prompts.simulated_chat import SimulatedChat
from topicbus_simulator import Simulator


@pytest.fixture
def still_sim():
    """A simulator whose clock stands still, so that messages count as sent together however slow it is."""
    with Simulator(clock=lambda: 1_900_000_000) as simulator:
        yield simulator


@pytest.fixture
def chat(still_sim):
    return SimulatedChat(still_sim, in_group=False)


@pytest.fixture
def group(still_sim):
    return SimulatedChat(still_sim, in_group=True)
