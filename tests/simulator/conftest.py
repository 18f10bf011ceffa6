"""A running simulator for each test, on a clock that stands still until the test moves it."""

import pytest

from tests.simulator.client import Api, Clock
from topicbus_simulator import Simulator


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def sim(clock):
    with Simulator(clock=clock) as simulator:
        yield simulator


@pytest.fixture
def api(sim):
    return Api(sim)


@pytest.fixture
def chat(sim):
    return sim.owner.id
