"""`topicbus.Client`, and the examples in docs/reference/python.md."""

import asyncio
import re
import subprocess
import sys
from pathlib import Path

import pytest

import topicbus
from tests.support.cluster import wait_for

MANUAL = Path(__file__).parents[2] / "docs/reference/python.md"


def test_a_watcher_misses_and_repeats_nothing_across_leaders(cluster, leader, api):
    async def scenario(client):
        await client.send("api", "choose red blue")
        seen = []
        async for event in client.watch("api"):
            seen.append(event.type)
            if event.type == "request.opened":
                leader.kill()
                cluster.lead()
                with pytest.raises(topicbus.Rejected, match="2 options"):
                    await client.answer(event.request_id, "green")
                await client.answer(event.request_id, event.options.index("blue"))
            if event.type == "turn.ended":
                break
        return seen, event.text

    assert asyncio.run(scenario(cluster.client)) == (
        ["turn.requested", "turn.started", "request.opened", "request.closed", "turn.ended"],
        "chose blue",
    )


def test_large_answers_reach_a_watcher_whole(cluster, api):
    (api.path / "big").write_text("é" * 500_000)

    async def scenario(client):
        return await asyncio.gather(*(client.ask("api", "file big") for _ in range(3)))

    assert asyncio.run(scenario(cluster.client)) == ["é" * 500_000] * 3


@pytest.mark.long
def test_the_manual_s_examples_work(cluster, leader):
    for code, name in re.findall(r"```python\n(# (\w+\.py)\n.*?)```", MANUAL.read_text(), re.DOTALL):
        (cluster.root / name).write_text(code)
    assert len(list(cluster.root.glob("*.py"))) == MANUAL.read_text().count("```python") == 3
    notes = cluster.workspace("notes")
    cluster.start(["sh", "-c", f'cd {notes.path} && exec "$0" ../bot.py', sys.executable])
    notes.hears("slot A")

    run = {"env": cluster.env, "cwd": cluster.root, "capture_output": True, "text": True, "timeout": 90}
    driven = subprocess.run([sys.executable, "drive.py"], **run)
    assert driven.stdout == "A notes idle\nSaved.\n", driven.stderr
    assert (
        cluster.sim.file_data(wait_for(lambda: [m for m in notes.messages if m.attachment])[0])
        == b"Buy milk\n"
    )
    tested = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", f"--basetemp={cluster.root / 'tmp'}", "test_bot.py"], **run
    )
    assert "1 passed" in tested.stdout, tested.stdout
