"""How long one workspace's prompts wait while the leader lays out another's worst answers."""

import contextlib
import sqlite3
import time

from bench.report import against, row
from bench.rig import GAP_S, Rig, rig
from topicbus_protocol.items import MAX_ANSWER_BYTES

_FORMATTED_CHARS = 200_000  # A longer answer is not parsed.

# The slowest of each kind, from a search over some fifty repeated patterns at four lengths.
WORST = {
    "48,000 empty cells, in 1.3 KB": "|a" * 220 + "\n" + "|-" * 220 + "\n" + "a\n" * 220,
    "a table of 16,000 wide rows": f"|{'h' * 70}|b|\n|-|-|\n" + "|`a`|*b*|\n" * 16_000,
    "images that never close": "![" * (_FORMATTED_CHARS // 2),
    "deeply nested lists": "- - - - - - - - - a\n" * (_FORMATTED_CHARS // 20),
    "1 MiB of flags": "🇩" * (MAX_ANSWER_BYTES // 4),
    "the most that a thread is given": "![" * 700,
}


def markdown() -> None:
    with rig() as ours:
        ours.serve(2)
        ours.latencies(20)
        for name, text in WORST.items():
            began = time.monotonic()
            worst_s = max(_latencies_during(ours, text))
            took = f"laid out and sent in {time.monotonic() - began:.1f} s"
            row(f"During {name}", took, against(worst_s, 0.2, "s of delay"))


def _latencies_during(ours: Rig, answer: str) -> list[float]:
    """The second workspace gives the answer. The first is timed until that has been sent."""
    (file := ours.root / "answer.md").write_text(answer)
    query = (
        "SELECT count(*) FROM turns JOIN bindings USING (workspace_id) WHERE thread_id = ? AND ended_at "
        "AND NOT EXISTS (SELECT 1 FROM outbox WHERE lane = workspace_id)"
    )
    with contextlib.closing(sqlite3.connect(ours.home.store)) as db:
        answered, times = db.execute(query, ours.threads[1:]).fetchone()[0], []
        ours.push(1, f"file {file}", ours.threads[1:])
        while not times or db.execute(query, ours.threads[1:]).fetchone()[0] <= answered:
            times.append(ours.latency())
            time.sleep(GAP_S)
    return times
