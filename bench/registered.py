"""Registers many workspaces over the real bus from one process. They ping as followers do, and run nothing.

Its arguments are a directory, the first workspace's number and how many there are.
"""

import asyncio
import resource
import sys
from pathlib import Path

from topicbus_protocol import capabilities
from topicbus_protocol.messages import Ack, Deliveries, JournalPosition, Register, Registered
from topicbus_shared import BUILD
from topicbus_shared.base.waiting import race
from topicbus_shared.bus.connection import Connection, connect
from topicbus_shared.config.home import Home, own_home
from topicbus_shared.process.birth import own_birth


async def _acknowledge(connection: Connection) -> None:
    while True:
        if isinstance(batch := await connection.receive(), Deliveries):
            connection.send(Ack(batch.first + len(batch.items) - 1))


async def _stay_registered(home: Home, directory: Path) -> None:
    directory.mkdir()
    path, position = str(directory), JournalPosition(directory.name, "", 0, 0, 0)
    request = Register(BUILD, capabilities.SUPPORTED, path, directory.name, path, own_birth(), position)

    async def serve(connection: Connection) -> None:
        await connection.request(request, Registered)
        await _acknowledge(connection)

    async with connect(home, 60) as connection:
        await race(serve(connection), connection.keep_alive(lambda _: asyncio.sleep(0)))


async def main(root: str, first: str, count: str) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(4096, most_files), most_files))
    async with asyncio.TaskGroup() as group:
        for number in range(int(first), int(first) + int(count)):
            group.create_task(_stay_registered(own_home(), Path(root) / f"idle{number}"))
            await asyncio.sleep(0.01)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
