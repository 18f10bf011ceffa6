"""One request to the leader, on a connection of its own."""

import asyncio
from typing import TypeVar

from topicbus_protocol.messages import (
    AddSchedule,
    AdminRequest,
    AgentMessage,
    AgentPost,
    BusMessage,
    ConfirmCleanup,
    HandOff,
    OpenWorkspace,
    ProposeSchedule,
    RemoveSchedule,
    ReviewCleanup,
    SubmitPrompt,
    TerminalInput,
)
from topicbus_shared.base.errors import LeaderNotReady, TopicbusError, Unreachable
from topicbus_shared.base.text import clip, encodable
from topicbus_shared.base.waiting import background_tasks
from topicbus_shared.bus.connection import connect
from topicbus_shared.bus.transfer import send_bytes
from topicbus_shared.config.home import Home

T = TypeVar("T")

REQUEST_S = 20.0
TRANSFER_S = 600.0
_SUCCESSOR_S = 10.0  # How long a repeatable request waits for the next leader.
# Sending one of these twice does no more than sending it once.
_REPEATABLE = (
    HandOff,
    AdminRequest,
    ReviewCleanup,
    ConfirmCleanup,
    AgentPost,
    AgentMessage,
    SubmitPrompt,
    OpenWorkspace,
    TerminalInput,
    AddSchedule,
    ProposeSchedule,
    RemoveSchedule,
)


async def request(
    home: Home,
    message: BusMessage,
    reply: type[T],
    *,
    timeout_message: str = "The leader did not answer.",
    timeout_s: float = REQUEST_S,
    file: bytes | None = None,
) -> T:
    """Sends `message`, and then `file` if there is one, and waits for the reply.

    If the leader goes away, a request that is safe to repeat is sent again to a successor that comes soon.
    `timeout_message` is what the user is told after a timeout.
    """
    loop = asyncio.get_running_loop()
    retry_until = 0.0
    try:
        async with asyncio.timeout(timeout_s if file is None else TRANSFER_S):
            while True:
                was_sent = False
                try:
                    async with connect(home) as connection, background_tasks(connection.keep_alive()):
                        was_sent = True
                        connection.send(message)
                        if file is not None:
                            await send_bytes(connection, file)
                        return await connection.expect(reply)
                except Unreachable as error:
                    if was_sent and isinstance(message, _REPEATABLE):
                        retry_until = loop.time() + _SUCCESSOR_S
                    # A leader that is still starting has not seen the request, so any kind can wait for it.
                    if loop.time() > retry_until and (was_sent or not isinstance(error, LeaderNotReady)):
                        raise
                    await asyncio.sleep(0.05)
    except TimeoutError:
        raise TopicbusError(f"{timeout_message} See `topicbus status`.") from None


def sendable_name(name: str) -> str:
    """Makes a name that the user typed short enough, and valid enough, to send on the bus."""
    return clip(encodable(name), 4096)
