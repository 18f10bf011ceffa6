"""Carries ACP's messages over an agent's pipes, within limits. The SDK's own transport has none."""

import asyncio
import json
import logging
import time
from typing import Any

from topicbus_follower.runners.process import AgentProcess
from topicbus_shared.base.sizes import MIB

MAX_MESSAGE_BYTES = 48 * MIB  # Room for the largest file that an agent can send, as base64.
MAX_OPEN_REQUESTS = 100
MAX_LINES_PER_MINUTE = 100_000
# These count from the start of one turn to the start of the next.
MAX_STDOUT_BYTES = 1024 * MIB  # Without the updates to tool calls.
MAX_OTHER_BYTES = 16 * MIB  # Output that is not ACP. A little, such as a banner, is passed over.

_LINES_PER_YIELD = 20
_LOGGED_PER_MINUTE = 20


class _PastLimit(Exception):
    """The message names the limit."""


class AcpTransport:
    """Owns the counts of what one agent process has sent. The SDK calls `send`, `receive` and `close`."""

    def __init__(self, process: AgentProcess) -> None:
        self._process = process
        self._stdin, self._stdout = process.pipes
        self._is_closed = False
        self._open_requests = 0
        self._this_minute = _MinuteCount()
        self._lines = self._bytes = self._other_bytes = 0

    def begin_turn(self) -> None:
        self._this_minute = _MinuteCount()
        self._lines = self._bytes = self._other_bytes = self._process.stderr_bytes = 0

    async def send(self, message: dict[str, Any]) -> None:
        if self._is_closed:
            raise ConnectionError("The connection is closed.")
        self._stdin.write(json.dumps(message, separators=(",", ":")).encode() + b"\n")
        await self._stdin.drain()
        self._open_requests -= "method" not in message

    async def receive(self) -> dict[str, Any] | None:
        """Reads the next message. Returns None at the end of the output, and once a limit is passed."""
        try:
            while not self._process.passed_limit and (line := await self._read_line()):
                if self._lines % _LINES_PER_YIELD == 0:
                    await asyncio.sleep(0)  # Reading from a full buffer does not yield.
                if message := _decode(line):
                    self._bytes += 0 if _updates_tool_call(message) else len(line)
                    _require(self._bytes <= MAX_STDOUT_BYTES, "{:,} MiB of output", MAX_STDOUT_BYTES // MIB)
                    self._open_requests += "method" in message and "id" in message
                    _require(
                        self._open_requests <= MAX_OPEN_REQUESTS, "{:,} open requests", MAX_OPEN_REQUESTS
                    )
                    return message
                self._other_bytes += len(line)
                self._check_other_bytes(0)
        except _PastLimit as limit:
            self._process.stop_reading(str(limit))
        return None

    async def close(self) -> None:
        self._is_closed = True

    async def _read_line(self) -> bytearray:
        line, is_whole = bytearray(), False
        while not is_whole:
            try:
                line += await self._stdout.readuntil(b"\n")
                is_whole = True
            except asyncio.LimitOverrunError as overrun:
                line += await self._stdout.readexactly(overrun.consumed)
                if not line[:1024].lstrip().startswith(b"{"):
                    self._check_other_bytes(len(line))
            except asyncio.IncompleteReadError as end:
                line += end.partial
                is_whole = True
            _require(len(line) <= MAX_MESSAGE_BYTES, "{} MiB in one message", MAX_MESSAGE_BYTES // MIB)
        self._lines += 1
        _require(self._this_minute.add() <= MAX_LINES_PER_MINUTE, "{:,} lines a minute", MAX_LINES_PER_MINUTE)
        return line

    def _check_other_bytes(self, unfinished: int) -> None:
        is_within = self._other_bytes + unfinished <= MAX_OTHER_BYTES
        _require(is_within, "{} MiB of output that is not ACP", MAX_OTHER_BYTES // MIB)


class _MinuteCount:
    """Owns a count that starts again each minute."""

    def __init__(self) -> None:
        self._count, self._since = 0, time.monotonic()

    def add(self) -> int:
        if (now := time.monotonic()) - self._since > 60:
            self._count, self._since = 0, now
        self._count += 1
        return self._count


def _require(is_within: bool, words: str, limit: int) -> None:
    if not is_within:
        raise _PastLimit(words.format(limit))


def _updates_tool_call(message: dict[str, Any]) -> bool:
    """opencode and pi repeat up to 50 KB of a command's output in each, so a long build sends gigabytes."""
    match message:
        case {"params": {"update": {"sessionUpdate": "tool_call_update"}}}:
            return True
        case _:
            return False


def _decode(line: bytearray) -> dict[str, Any] | None:
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return message if isinstance(message, dict) and ("method" in message or "id" in message) else None


# The SDK logs a traceback for each message that it cannot read, which could fill the disk.
_logged = _MinuteCount()
logging.getLogger("acp.connection").addFilter(lambda _: _logged.add() <= _LOGGED_PER_MINUTE)
