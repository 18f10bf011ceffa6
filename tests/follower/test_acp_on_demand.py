"""The runner that starts an agent before it imports the ACP SDK."""

import asyncio
import subprocess
import sys
import threading

import pytest

from tests.follower.fakes import until
from tests.support.cluster import SCRIPTED, is_running
from topicbus_follower.runners import acp_on_demand
from topicbus_follower.runners.acp import AcpRunner, _NullHost
from topicbus_follower.runners.acp_on_demand import OnDemandAcpRunner
from topicbus_follower.runners.base import PreparedPrompt
from topicbus_follower.runners.presets import AgentSpec, preset


def public(namespace):
    return {name: value for name, value in vars(namespace).items() if not name.startswith("_")}


def test_it_passes_on_all_that_the_acp_runner_offers(tmp_path):
    eager, on_demand = (kind(preset("pi"), tmp_path, ()) for kind in (AcpRunner, OnDemandAcpRunner))

    assert public(AcpRunner).keys() - public(OnDemandAcpRunner).keys() == set()
    assert public(eager) == public(on_demand) | {"woke": eager.woke}


def test_a_follower_starts_without_the_sdk():
    code = "import sys, topicbus.follow; print(sorted({'acp', 'pydantic'} & sys.modules.keys()))"

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


@pytest.fixture
def slow_import(monkeypatch):
    """The import lasts until this event is set."""
    is_done = threading.Event()
    monkeypatch.setattr(acp_on_demand, "import_sdk", is_done.wait)
    yield is_done
    is_done.set()


async def test_the_process_that_starts_during_the_import_is_the_one_that_answers(tmp_path, slow_import):
    runner, turn, pid = await start_turn(tmp_path)
    slow_import.set()

    assert f'"pid": {pid},' in (await turn).text
    await runner.close()


async def test_a_stop_during_the_import_leaves_no_process(tmp_path, slow_import):
    runner, turn, pid = await start_turn(tmp_path)
    assert not await runner.cancel()
    turn.cancel()
    slow_import.set()  # A thread cannot be cancelled.
    await asyncio.wait([turn])
    await runner.close()

    assert not is_running(pid)


async def start_turn(directory):
    command = ("sh", "-c", f"echo $$ > pid.new; mv pid.new pid; exec {SCRIPTED}")
    runner = OnDemandAcpRunner(AgentSpec("scripted", command), directory, ())
    turn = asyncio.create_task(runner.run(PreparedPrompt("a", "about"), _NullHost()))
    await until((directory / "pid").exists, "the agent to start")
    return runner, turn, int((directory / "pid").read_text())
