import asyncio
import contextlib
from types import SimpleNamespace

import pytest

from topicbus_leader.bus.server import BusServer
from topicbus_leader.bus.tap import Taps
from topicbus_protocol import handshake
from topicbus_protocol.errors import ProtocolError
from topicbus_protocol.messages import Inspect
from topicbus_shared.base.errors import StoreLost
from topicbus_shared.bus.connection import connect
from topicbus_shared.bus.keys import ensure_key
from topicbus_shared.config.home import Home


async def test_no_peer_is_accepted_once_a_lost_store_is_ending_the_epoch(tmp_path):
    home, replies = Home(tmp_path / "config.toml", tmp_path), []
    key = ensure_key(home.bus_key)
    late_hello = (SimpleNamespace(send=replies.append), [b"late", *handshake.hello(key)], None, lambda: key)

    async def lose_the_store(peer):
        asyncio.get_running_loop().call_soon(server.handle_frames, *late_hello)
        raise StoreLost("It is gone.")

    with contextlib.closing(BusServer(home, key, Taps(""))) as server:
        server.listen()
        serving = asyncio.create_task(server.serve(1, lose_the_store))
        await asyncio.sleep(0)  # Until it serves, it refuses every hello.
        async with connect(home) as connection:
            connection.send(Inspect())
            with pytest.raises(ExceptionGroup):
                await serving

    with pytest.raises(ProtocolError, match="starting or stopping"):
        handshake.raise_if_refusal(replies[0][1:])
