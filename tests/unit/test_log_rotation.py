"""A log that a process gets as its stderr is rotated if it is one of the home's, and only then."""

import os
import subprocess
import sys

import pytest

LOGGER = """
import logging
from topicbus_shared.config.settings import Settings
from topicbus_shared.process.logs import setup_logging
setup_logging(Settings())
for number in range(120):
    logging.warning("%s line %d", "x" * 100_000, number)
"""


def log_into(path, home):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as output:
        env = os.environ | {"TOPICBUS_HOME": str(home)}
        subprocess.run([sys.executable, "-c", LOGGER], stderr=output, env=env, check=True)


@pytest.mark.parametrize("name", ["workspaces/0123456789abcdef/follower.log", "up.log"])
def test_a_log_in_the_home_stays_small_and_keeps_its_latest_lines(tmp_path, name):
    log_into(log := tmp_path / name, tmp_path)

    older = log.with_name(f"{log.name}.1")
    assert sorted(log.parent.iterdir()) == [log, older]
    assert older.stat().st_size == 5 * 2**20 > log.stat().st_size
    numbers = [int(line.split()[-1]) for line in (older.read_text() + log.read_text()).splitlines()]
    assert numbers == list(range(numbers[0], 120))


def test_a_file_that_the_user_chose_is_left_whole(tmp_path):
    log_into(log := tmp_path / "mine.log", tmp_path)
    assert len(log.read_text().splitlines()) == 120
