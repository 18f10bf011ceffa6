"""`topicbus tap`: shows the leader's traffic, live or from a capture (a file of `tap --json` lines)."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from topicbus_leader.api import NoteKind, tap_shows
from topicbus_protocol import codec
from topicbus_protocol.messages import Ack, Done, OpenTap, TapDropped, TapLine, TapOutput
from topicbus_shared.base.errors import ConfigError, LeaderNotReady, TopicbusError, Unreachable
from topicbus_shared.bus.connection import Connection, connect
from topicbus_shared.config.home import Home

LineHandler = Callable[[TapLine | TapDropped], None]
_GAP = "gap"  # The kind of the line that this tap adds after a time with no leader to listen to.
_ACK_EVERY = 32  # Lines. The leader drops lines for a tap that falls too far behind in its acks.


def listen(
    home: Home, request: OpenTap, show: LineHandler, note: Callable[[str], None], capture: Path | None
) -> None:
    """Shows lines until interrupted, reconnecting to each new leader. Also appends them to `capture`."""
    _require_known_kinds(request)
    with _saving(capture, show) as show:
        asyncio.run(_listen(home, request, show, note))


def replay(capture: Path, request: OpenTap, show: LineHandler) -> None:
    """Shows the lines of a capture that pass the request's filters."""
    _require_known_kinds(request)
    try:
        file = capture.open("rb")
    except OSError as error:
        raise ConfigError(f"Cannot read {capture}: {error.strerror}.") from None
    with file:
        for number, text in enumerate(file, 1):
            try:
                fields = msgspec.json.decode(text, type=dict[str, object])
                line = (
                    TapDropped(msgspec.convert(fields["dropped"], int))
                    if "dropped" in fields
                    else msgspec.convert(fields, TapLine)
                )
            except (msgspec.DecodeError, UnicodeDecodeError):
                raise TopicbusError(
                    f"Line {number} of {capture} is cut short, or is not from `tap --save`."
                ) from None
            if isinstance(line, TapDropped) or line.kind == _GAP:
                show(line)
            elif tap_shows(request, line, frozenset(line.peer.casefold().split(":", 1))):
                show(line if request.payloads else msgspec.structs.replace(line, payload=None))


def _require_known_kinds(request: OpenTap) -> None:
    known = codec.MESSAGES.kinds | codec.DELIVERIES.kinds | codec.REPORTS.kinds | {*NoteKind, _GAP}
    for kind in set(request.kinds) - known:
        raise ConfigError(f"There is no kind {kind!r}. The kinds are: {', '.join(sorted(known))}.")


@contextlib.contextmanager
def _saving(capture: Path | None, show: LineHandler) -> Iterator[LineHandler]:
    """Wraps `show` so that it also appends each line to `capture`, if there is one."""
    if capture is None:
        yield show
        return
    try:
        # Only the owner may read the file, since it can hold users' text.
        descriptor = os.open(capture, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    except OSError as error:
        raise ConfigError(f"Cannot write {capture}: {error.strerror}.") from None

    def save_and_show(line: TapLine | TapDropped) -> None:
        try:
            os.write(
                descriptor,
                msgspec.json.encode({"dropped": line.count} if isinstance(line, TapDropped) else line)
                + b"\n",
            )
        except OSError as error:
            raise TopicbusError(f"Cannot write {capture}: {error.strerror}.") from None
        show(line)

    try:
        yield save_and_show
    finally:
        os.close(descriptor)


async def _listen(home: Home, request: OpenTap, show: LineHandler, note: Callable[[str], None]) -> None:
    has_listened = False
    lost_at: float | None = None
    while True:
        try:
            async with connect(home) as connection:
                await connection.request(request, Done)
                if lost_at is not None:
                    show(_gap(lost_at))
                has_listened, lost_at = True, None
                note("Listening to the bus. Ctrl-C stops.")
                await _show_lines(connection, request, show)
        except Unreachable as error:
            if not has_listened and not isinstance(error, LeaderNotReady):
                raise
            if has_listened and lost_at is None:
                lost_at = time.time()
                note("The leader is gone; waiting for the next one.")
            await asyncio.sleep(0.05)


def _gap(since: float) -> TapLine:
    now = time.time()
    detail = f"nothing was seen for {now - since:.2f} s; `topicbus trace ID` has each prompt's steps"
    return TapLine(now, "in", "tap", _GAP, None, None, None, 0, detail=detail)


async def _show_lines(connection: Connection, request: OpenTap, show: LineHandler) -> None:
    shown = 0
    while True:
        match await connection.receive():
            case TapOutput(line):
                if request.prompts and set(request.prompts).isdisjoint(line.prompts):
                    raise TopicbusError("This leader is too old for --prompt. Restart it with this version.")
                show(line)
                shown += 1
                if shown % _ACK_EVERY == 0:
                    connection.send(Ack(shown))
            case TapDropped() as dropped:
                show(dropped)
            case _:
                # Any bus message can arrive, but only those two are for a tap. Ignoring the rest lets a
                # newer leader add messages without ending an older tap.
                pass
