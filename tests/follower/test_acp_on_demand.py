"""The runner that starts an agent before it imports the ACP SDK."""

import subprocess
import sys

from topicbus_follower.runners.acp import AcpRunner
from topicbus_follower.runners.acp_on_demand import OnDemandAcpRunner
from topicbus_follower.runners.presets import preset


def public(namespace):
    return {name: value for name, value in vars(namespace).items() if not name.startswith("_")}


def test_it_passes_on_all_that_the_acp_runner_offers(tmp_path):
    eager, on_demand = (kind(preset("pi"), tmp_path, ()) for kind in (AcpRunner, OnDemandAcpRunner))

    assert public(AcpRunner).keys() - public(OnDemandAcpRunner).keys() == set()
    assert public(eager) == public(on_demand) | {"woke": eager.woke}


def test_a_follower_starts_without_the_sdk():
    code = "import sys, topicbus.follow; print(sorted({'acp', 'pydantic'} & sys.modules.keys()))"

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
