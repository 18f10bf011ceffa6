"""Each command works when it is really started.

Most tests fork an interpreter that has imported everything, which would hide a missing or circular import.
"""

import re
import signal

import pytest

from tests.support.cluster import free_port

pytestmark = [pytest.mark.installed, pytest.mark.long]

# Each with words from what it prints, in an order in which they all succeed.
COMMANDS = (
    ("send api hello --wait", "echo: hello"),
    ("attach api", "echo: typed"),
    ("status", "api"),
    ("digest", "echo: hello"),
    ("history api", "echo: hello"),
    ("usage", "no cost reported"),
    ("events", "turn.ended"),
    ("workspace create web", "Created web"),
    ("move api web", ""),
    ("project list", "api"),
    ("schedule add api later --at tomorrow", "Scheduled for tomorrow 09:00"),
    ("schedule list", "later"),
    ("parked", ""),
    ("cleanup", "api"),
    ("invite --name laptop", "--join"),
    ("machine list", "laptop"),
    ("agent notify psst --workspace api", ""),
    ("doctor", "token"),
    ("backup copy.tgz", ""),
    ("--profile copy restore copy.tgz", ""),
    ("--profile copy store copy sqlite", "The store is in"),
    ("init", ""),
    ("service install --print --manager systemd", "Type=notify"),
)
# These have tests of their own that are marked `installed`.
TESTED_ELSEWHERE = {"demo", "desk", "up", "restart"}


def test_each_command_runs(cluster):
    cluster.configure(listen=f"127.0.0.1:{free_port()}")
    leader, api = cluster.lead(), cluster.follow("api")
    (cluster.root / "web").mkdir()
    tap = cluster.spawn("tap")
    tap.wait_for_log("Listening")

    for command, words in COMMANDS:
        assert words in cluster.ok(*command.split(), stdin="typed"), command
    assert "delivery" in cluster.ok(
        "trace", cluster.ok("send", "api", "hi", "--json", "--wait").split('"')[3]
    )
    assert (tap.stop(signal.SIGINT), api.process.stop(), leader.stop()) == (0, 0, 0)

    listed = set(re.findall(r"^  (\w+)", cluster.ok("--help").partition("Commands:")[2], re.MULTILINE))
    run = {command.removeprefix("--profile copy ").split()[0] for command, _ in COMMANDS}
    assert listed == run | {"leader", "follow", "tap", "trace"} | TESTED_ELSEWHERE
