"""Takes in the files that agents send, with one chunk of each in memory at a time.

A file is first collected in a spool: a temporary file with no name, which the kernel frees however this
process ends. One commit then copies it into the store and queues its message. Only then is it accepted, so
an accepted file is as durable as any row, is in backups, and is there for whichever leader comes next.
"""

import asyncio
import errno
import tempfile
from pathlib import Path
from typing import BinaryIO

from topicbus_leader.store import engine
from topicbus_leader.turns import agent_posts
from topicbus_protocol.messages import AgentPost
from topicbus_shared.base import free_space
from topicbus_shared.base.errors import Rejected
from topicbus_shared.bus.transfer import Duplex, receive_chunks
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Tx

_STORED_COPIES = 2  # A commit writes the file to the write-ahead log, and from there to the store.


class Uploads:
    """Owns the lock that lets one file at a time into the store, so that other writes can go between."""

    def __init__(self, db: Database, directory: Path) -> None:
        self._db = db
        self._directory = directory
        self._one_at_a_time = asyncio.Lock()

    async def accept(self, peer: Duplex, request: AgentPost) -> str:
        """Receives the request's file and queues it. Raises `Rejected` if the disk has no room for it."""
        if engine.stored_receipt(self._db.read, request.id):  # Accepted before, so it needs no room now.
            async for _ in receive_chunks(peer):
                pass
            return await self._db.write("agent.post", lambda tx: agent_posts.post(tx, request))
        try:
            with tempfile.TemporaryFile(dir=self._directory) as spool:
                size = await self._receive(peer, spool)
                async with self._one_at_a_time:
                    return await self._db.write("agent.post", lambda tx: self._post(tx, request, spool, size))
        except OSError as error:
            raise Rejected(
                f"{request.file_name} was not sent, because the leader cannot store it in {self._directory}: "
                f"{error.strerror}. Free some disk space there, or send a smaller file."
            ) from None

    async def _receive(self, peer: Duplex, spool: BinaryIO) -> int:
        """Fills the spool, and returns the file's size."""
        size, fits = 0, True
        async for data in receive_chunks(peer):
            size += len(data)
            if fits and not free_space.has_room(self._directory, len(data) + _STORED_COPIES * size):
                # The space goes back at once. The rest is only counted, so that the refusal can name a size.
                fits = False
                spool.truncate(0)
            if fits:
                await asyncio.to_thread(spool.write, data)
        if not fits:
            free_space.require_room(self._directory, (1 + _STORED_COPIES) * size)
            raise OSError(errno.ENOSPC, "its disk ran short while the file arrived")
        spool.flush()
        return size

    def _post(self, tx: Tx, request: AgentPost, spool: BinaryIO, size: int) -> str:
        def require_room() -> None:
            # A write that hits a full disk or a quota is run again until it fits, and all others wait for it.
            if self._db.write_error:
                raise OSError(errno.ENOSPC, "its disk is full")
            free_space.require_room(self._directory, _STORED_COPIES * size)

        return agent_posts.post_file(tx, request, spool, size, require_room)
