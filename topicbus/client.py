"""Asking the leader for things over the bus, for the command line."""

import asyncio
import secrets
from collections.abc import Callable, Sequence
from typing import TypeVar

from topicbus_protocol import codec
from topicbus_protocol.messages import (
    Ack,
    Cleaned,
    Confirm,
    Done,
    Dropped,
    Message,
    Move,
    Order,
    Post,
    Relay,
    Review,
    Reviewed,
    Seen,
    Settle,
    Sighting,
    Tap,
    Unpark,
)
from topicbus_shared.connection import Answered, Connection, connect
from topicbus_shared.errors import ConfigError, TopicbusError, Unreachable
from topicbus_shared.paths import Home
from topicbus_shared.text import clip, encodable
from topicbus_shared.transfer import send_bytes
from topicbus_shared.waiting import alongside

T = TypeVar("T")

_REQUEST_S = 20.0
_SUCCESSOR_S = 10.0
_CLEANUP_S = 3600.0  # A group deletes 20 topics a minute.
_TAP_ACK_EVERY = 32


def move(home: Home, source: str, target: str) -> str:
    request = Move(secrets.token_hex(8), _tidy(source), _tidy(target))
    late = f"The move is not done yet: {source} or the leader does not answer. It may still finish by itself."
    return asyncio.run(_request(home, request, Done, late)).text


def unpark(home: Home, ids: Sequence[int], *, retry: bool) -> str:
    return asyncio.run(_request(home, Unpark(tuple(ids), retry), Done)).text


def order(home: Home, subject: str, verb: str, target: str, **fields: str | None) -> str:
    given = {key: _tidy(value) for key, value in fields.items() if value is not None}
    return asyncio.run(
        _request(home, Order(secrets.token_hex(8), subject, verb, _tidy(target), given), Done)
    ).text


def review(home: Home) -> Reviewed:
    return asyncio.run(_request(home, Review(), Reviewed))


def confirm(home: Home, review_id: str) -> Cleaned:
    return asyncio.run(_request(home, Confirm(_tidy(review_id)), Cleaned, timeout_s=_CLEANUP_S))


def settle(home: Home, workspace: str, *, gone: bool) -> str:
    return asyncio.run(_request(home, Settle(_tidy(workspace), gone), Done, timeout_s=2 * _REQUEST_S)).text


def speak(home: Home, request: Post | Relay, file: bytes | None = None) -> str:
    return asyncio.run(_request(home, request, Done, file=file)).text


def _tidy(argument: str) -> str:
    return clip(encodable(argument), 4096)


async def _request(
    home: Home,
    request: Message,
    reply: type[T],
    late: str = "The leader did not answer.",
    timeout_s: float = _REQUEST_S,
    file: bytes | None = None,
) -> T:
    """A request that is safe to repeat is asked again of the next leader, if one comes soon."""
    loop = asyncio.get_running_loop()
    retry_until = 0.0
    try:
        async with asyncio.timeout(timeout_s):
            while True:
                was_sent = False
                try:
                    async with connect(home) as connection, alongside(connection.keep_alive()):
                        was_sent = True
                        connection.send(request)
                        if file is not None:
                            await send_bytes(connection, file)
                        return await connection.expect(reply)
                except Unreachable as error:
                    if was_sent and isinstance(request, Move | Order | Review | Confirm | Post | Relay):
                        retry_until = loop.time() + _SUCCESSOR_S
                    if loop.time() > retry_until and (was_sent or not isinstance(error, Answered)):
                        raise
                    await asyncio.sleep(0.05)
    except TimeoutError:
        raise TopicbusError(f"{late} See `topicbus status`.") from None


async def watch_bus(
    home: Home, wish: Tap, show: Callable[[Sighting | Dropped], None], note: Callable[[str], None]
) -> None:
    """Shows envelopes for ever, going on with each new leader."""
    known = codec.MESSAGES.kinds | codec.DELIVERIES.kinds | codec.REPORTS.kinds
    for kind in set(wish.kinds) - known:
        raise ConfigError(f"There is no kind {kind!r}. The kinds are: {', '.join(sorted(known))}.")
    has_listened = is_listening = False
    while True:
        try:
            async with connect(home) as connection:
                await connection.request(wish, Done)
                has_listened = is_listening = True
                note("Listening to the bus. Ctrl-C stops.")
                await _relay(connection, show)
        except Unreachable as error:
            if not has_listened and not isinstance(error, Answered):
                raise
            if is_listening:
                note("The leader is gone; waiting for the next one.")
            is_listening = False
            await asyncio.sleep(0.05)


async def _relay(connection: Connection, show: Callable[[Sighting | Dropped], None]) -> None:
    lines = 0
    while True:
        match await connection.receive():
            case Seen(sighting):
                show(sighting)
                lines += 1
                if lines % _TAP_ACK_EVERY == 0:
                    connection.send(Ack(lines))
            case Dropped() as dropped:
                show(dropped)
