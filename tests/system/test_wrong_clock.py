"""A real leader whose clock is wrong, while Telegram's is right."""

import json
import sys
import time

from tests.support.cluster import query, wait_for
from topicbus_shared.base.files import write_atomically

DAY = 86_400
LEADER = """
import pathlib, sys, time
from topicbus.cli import main
error, true_time = pathlib.Path(sys.argv.pop(1)), time.time
time.time = lambda: true_time() + float(error.read_text())
main()
"""


def test_history_and_previews_outlast_a_wrong_clock_and_what_is_truly_old_goes(cluster, leader, api):
    def set_clock(error_s):
        write_atomically(cluster.root / "error", str(error_s).encode(), durable=False)

    def history():
        return [turn["prompt"] for turn in json.loads(cluster.ok("history", "api", "--json"))["turns"]]

    api.ask("old"), api.ask("recent")
    leader.stop()
    query(cluster.home.store, f"UPDATE turns SET ended_at = ended_at - {366 * DAY} WHERE number = 1")
    set_clock(400 * DAY)
    cluster.configure(activity="", preview="message")
    began, command = time.monotonic(), [sys.executable, "-c", LEADER, str(cluster.root / "error"), "leader"]
    cluster.wait_for_leader(cluster.start(command), began)
    wait_for(lambda: "old" not in history())
    assert history() == ["recent"]

    api.hold()
    set_clock(-3600)
    api.hears("Working")
