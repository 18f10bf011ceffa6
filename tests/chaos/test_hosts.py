"""A very short run of the fault harness on three hosts."""

import subprocess
from pathlib import Path

import pytest

from tests.chaos.hosts.network import isolated

pytestmark = pytest.mark.postgres


@pytest.mark.timeout(300)
@pytest.mark.long
def test_the_promises_hold_as_hosts_and_their_database_fail():
    faults = (
        "machine_frozen",
        "commit_reply_lost",
        "database_crashed",
        "cut_from_telegram",
        "machine_killed",
    )
    command = isolated("tests.chaos.hosts", "--seed=7", "--prompts=50", "--only", *faults)
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])

    assert done.returncode == 0, done.stdout + done.stderr
    assert ", faults 5\n" in done.stdout and "\n0 violations" in done.stdout
