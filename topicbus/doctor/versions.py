"""Checks that Node, and an adapter that npm installed, are new enough for an agent."""

import json
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from topicbus.doctor.findings import Finding, failed
from topicbus_follower.runners.presets import PRESETS

# By program, as its npm packages state it. npm only warns, or picks an old release that fits the old Node.
_OLDEST_NODE = {"claude-agent-acp": "22", "gemini": "20", "pi-acp": "22.19"}
_CLAUDE_PACKAGE = "@agentclientprotocol/claude-agent-acp"
_OLDEST_CLAUDE = "0.64.0"  # The first that refuses a steer while idle, rather than start a turn with it.
_NODE_TIMEOUT_S = 10


def check_versions(program: str, search_path: str | None = None) -> Iterator[Finding]:
    """Yields a failure for each thing that is too old. A version that cannot be read is not judged."""
    name, path = Path(program).name, shutil.which(program, path=search_path)
    # Only a Node script runs on the Node in PATH: a wrapper may bring its own.
    if (oldest := _OLDEST_NODE.get(name)) and (path is None or is_node_script(Path(path))):
        node = _node_version(shutil.which("node", path=search_path))
        if _is_older(node, oldest):
            fix = f"Install Node {oldest} or later, and then install the agent with it."
            yield failed("node", f"Node {node} is too old for {name}", fix)
    adapter = _package_version(Path(path), _CLAUDE_PACKAGE) if path else ""
    if _is_older(adapter, _OLDEST_CLAUDE):
        yield failed(
            "adapter",
            f"{name} {adapter} is too old: steering needs {_OLDEST_CLAUDE} or later",
            f"With Node {_OLDEST_NODE['claude-agent-acp']} or later, run: {PRESETS['claude'].install}@latest",
        )


def _is_older(version: str, oldest: str) -> bool:
    found, needed = ([int(number) for number in re.findall("[0-9]+", text)] for text in (version, oldest))
    return bool(found) and found < needed


def is_node_script(program: Path) -> bool:
    try:
        with program.open("rb") as file:
            return re.match(rb"#!\S*/env .*\bnode\b", file.readline(200)) is not None
    except OSError:
        return False


def _node_version(node: str | None) -> str:
    if node is None:
        return ""
    try:
        output = subprocess.check_output(
            [node, "--version"],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_NODE_TIMEOUT_S,
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return output.decode(errors="replace").strip().removeprefix("v")


def _package_version(program: Path, package: str) -> str:
    """Reads the version of the npm package that a program links into. Returns "" if it is not `package`."""
    for directory in program.resolve().parents:
        try:
            manifest = json.loads((directory / "package.json").read_bytes())
        except (OSError, ValueError):
            continue
        if isinstance(manifest, dict) and manifest.get("name") == package:
            return str(manifest.get("version", ""))
    return ""
