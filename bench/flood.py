"""A follower's peak memory, and whether it stays online, while its ACP agent prints without end."""

import contextlib
import json
import re
import tempfile
import time
from pathlib import Path

import psutil

from bench.report import row
from tests.support.cluster import SCRIPTED, Cluster, wait_for


def _update(kind: str, **fields: object) -> str:
    params = {"sessionId": "s", "update": {"sessionUpdate": kind, **fields}}
    return json.dumps({"jsonrpc": "2.0", "method": "session/update", "params": params}) + "\n"


_BLOCK = "x" * 50_000
FLOODS = {
    "short lines": (1, "y\n" * 1000),
    "no newline": (1, _BLOCK),
    "one endless message": (1, "{" + _BLOCK),
    "stderr": (2, _BLOCK),
    "small chunks": (1, _update("agent_message_chunk", content={"type": "text", "text": "word "})),
    "large chunks": (1, _update("agent_message_chunk", content={"type": "text", "text": _BLOCK})),
    "tool calls": (1, _update("tool_call", toolCallId="t#", title="Read", rawInput={"text": _BLOCK})),
    "invalid updates": (1, _update("agent_message_chunk")),
}


def flood() -> None:
    with tempfile.TemporaryDirectory() as root, contextlib.closing(Cluster(Path(root))) as cluster:
        cluster.lead()
        for number, (name, (descriptor, text)) in enumerate(FLOODS.items()):
            row(f"An agent floods: {name}", *_measure(cluster, f"w{number}", descriptor, text))


def _measure(cluster: Cluster, name: str, descriptor: int, text: str) -> tuple[str, str]:
    workspace = cluster.follow(name, "--acp", SCRIPTED)
    workspace.ask("hello")
    (workspace.path / "next-turn.json").write_text(json.dumps([["flood", descriptor, text]]))
    follower = psutil.Process(workspace.process.pid)
    sizes, began = [follower.memory_info().rss], time.monotonic()
    workspace.say("go")

    def failure() -> list[str]:
        sizes.append(follower.memory_info().rss)
        return [limit for each in workspace.messages for limit in re.findall("after (.*), which", each.text)]

    [limit] = wait_for(failure, 120, 0.005)
    took_s, state = (
        time.monotonic() - began,
        "online" if workspace.status["generation"] == 1 else "WENT OFFLINE",
    )
    workspace.process.stop()
    return f"{sizes[0] / 2**20:.0f} to {max(sizes) / 2**20:.0f} MiB, {took_s:.1f} s", f"{state}; {limit}"
