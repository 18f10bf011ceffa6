"""The tap's side of the bus, and its captures: files of the JSON lines that `tap --json` prints."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from topicbus_leader.api import tap_shows
from topicbus_protocol import codec
from topicbus_protocol.messages import Ack, Done, OpenTap, TapDropped, TapLine, TapOutput
from topicbus_shared.base.errors import ConfigError, LeaderNotReady, TopicbusError, Unreachable
from topicbus_shared.bus.connection import Connection, connect
from topicbus_shared.config.home import Home

LineHandler = Callable[[TapLine | TapDropped], None]
_ACK_EVERY = 32


def listen(
    home: Home, wish: OpenTap, show: LineHandler, note: Callable[[str], None], capture: Path | None
) -> None:
    """Shows envelopes for ever, going on with each new leader."""
    _require_known_kinds(wish)
    with _saving(capture, show) as show:
        asyncio.run(_listen(home, wish, show, note))


def replay(capture: Path, wish: OpenTap, show: LineHandler) -> None:
    _require_known_kinds(wish)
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
            if isinstance(line, TapDropped):
                show(line)
            elif tap_shows(wish, line, frozenset(line.peer.casefold().split(":", 1))):
                show(line if wish.payloads else msgspec.structs.replace(line, payload=None))


def _require_known_kinds(wish: OpenTap) -> None:
    known = codec.MESSAGES.kinds | codec.DELIVERIES.kinds | codec.REPORTS.kinds
    for kind in set(wish.kinds) - known:
        raise ConfigError(f"There is no kind {kind!r}. The kinds are: {', '.join(sorted(known))}.")


@contextlib.contextmanager
def _saving(capture: Path | None, show: LineHandler) -> Iterator[LineHandler]:
    if capture is None:
        yield show
        return
    try:
        # Private, since it may hold users' text.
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


async def _listen(home: Home, wish: OpenTap, show: LineHandler, note: Callable[[str], None]) -> None:
    has_listened = is_listening = False
    while True:
        try:
            async with connect(home) as connection:
                await connection.request(wish, Done)
                has_listened = is_listening = True
                note("Listening to the bus. Ctrl-C stops.")
                await _show_lines(connection, show)
        except Unreachable as error:
            if not has_listened and not isinstance(error, LeaderNotReady):
                raise
            if is_listening:
                note("The leader is gone; waiting for the next one.")
            is_listening = False
            await asyncio.sleep(0.05)


async def _show_lines(connection: Connection, show: LineHandler) -> None:
    lines = 0
    while True:
        match await connection.receive():
            case TapOutput(sighting):
                show(sighting)
                lines += 1
                if lines % _ACK_EVERY == 0:
                    connection.send(Ack(lines))
            case TapDropped() as dropped:
                show(dropped)
