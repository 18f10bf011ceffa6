"""The leader's memory and its store's size while large files and long answers pass through it."""

import asyncio
import contextlib
import os
import secrets
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

from bench.report import against, row
from bench.rig import REPOSITORY, rss_mib
from topicbus.testing import Cluster, Workspace, wait_for
from topicbus_protocol.messages import AgentPost, Done
from topicbus_shared.bus.requests import request

FILES = 20
FILE_BYTES = 20_000_000
_WORKSPACES = 10
_SHRINK_WAIT_S = 30


async def answer(turn):
    return "A line of a **long** answer.\n\n" * 35_000 if turn.text == "long" else "done"


def files() -> None:
    """Against the simulator, since the lean server takes no files."""
    with tempfile.TemporaryDirectory() as root, contextlib.closing(Cluster(Path(root))) as cluster:
        cluster.env["PYTHONPATH"] = str(REPOSITORY)
        leader = cluster.lead()
        workspaces = [
            cluster.follow(f"w{number}", "--handler", "bench.files:answer", "--no-promote")
            for number in range(_WORKSPACES)
        ]
        targets, data = workspaces * (FILES // _WORKSPACES), os.urandom(FILE_BYTES)
        before_mib = _store_mib(cluster)

        peak_mib = _peak_mib(leader.pid, lambda: _send_from_agents(cluster, targets, data))
        row("Leader's peak memory, 20 files of 20 MB out", "", against(peak_mib, 150, "MiB"))
        sent_at = time.monotonic()
        while _store_mib(cluster) > before_mib + 20 and time.monotonic() < sent_at + _SHRINK_WAIT_S:
            time.sleep(0.1)
        grown_mib, waited_s = _store_mib(cluster) - before_mib, time.monotonic() - sent_at
        row("Its store's growth, with its log", f"{waited_s:.1f} s later", against(grown_mib, 20, "MiB"))

        peak_mib = _peak_mib(leader.pid, lambda: _send_from_user(cluster, targets, data))
        row("Leader's peak memory, 20 files of 20 MB in", "", against(peak_mib, 150, "MiB"))
        peak_mib = _peak_mib(leader.pid, lambda: _ask_for_long_answers(targets))
        row("Leader's peak memory, 20 answers of 1 MiB", "", against(peak_mib, 150, "MiB"))


def _send_from_agents(cluster: Cluster, targets: list[Workspace], data: bytes) -> None:
    """All at once, and while Telegram takes none, so that the store holds them all."""

    async def send_all() -> None:
        posts = [AgentPost(secrets.token_hex(8), each.name, "", "data.bin") for each in targets]
        await asyncio.gather(*(request(cluster.home, post, Done, file=data) for post in posts))

    outage = cluster.sim.fail("502", "sendDocument", times=None)
    asyncio.run(send_all())
    outage.clear()
    wait_for(lambda: not any(each.unsent for each in cluster.read_status().workspaces), 120, 0.1)
    assert _count_files(targets) == FILES


def _send_from_user(cluster: Cluster, targets: list[Workspace], data: bytes) -> None:
    """One to each workspace at a time, since the simulator forgets files past a limit."""
    for start in range(0, len(targets), _WORKSPACES):
        prompts = {
            each: cluster.sim.owner.send_document("in.bin", data, thread_id=each.topic.thread_id)
            for each in targets[start : start + _WORKSPACES]
        }
        assert {each.reply_to(prompt).text for each, prompt in prompts.items()} == {"done"}


def _ask_for_long_answers(targets: list[Workspace]) -> None:
    goal = _count_files(targets) + len(targets)
    for workspace in targets:
        workspace.say("long")
    wait_for(lambda: _count_files(targets) == goal, 120, 0.2)  # Each ends with a file of the whole.


def _count_files(targets: list[Workspace]) -> int:
    return sum(bool(message.attachment) for each in set(targets) for message in each.messages)


def _peak_mib(pid: int, work: Callable[[], None]) -> float:
    """From the kernel's own high-water mark where there is one, since sampling can miss a short peak."""
    status, samples, done = Path(f"/proc/{pid}/status"), [rss_mib(pid)], threading.Event()
    if status.exists():
        status.with_name("clear_refs").write_text("5")  # This resets the mark.
        work()
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1024

    def sample() -> None:
        while not done.wait(0.005):
            samples.append(rss_mib(pid))

    threading.Thread(target=sample, daemon=True).start()
    try:
        work()
    finally:
        done.set()
    return max(samples)


def _store_mib(cluster: Cluster) -> float:
    return sum(each.stat().st_size for each in cluster.home.state.glob("leader.db*")) / 2**20
