"""The leader process from start to stop: it takes the seat, opens the store and the bus, and leads."""

import asyncio
import contextlib
import functools
import gc
import logging
import os
import sqlite3
from collections.abc import Callable

import zmq

from topicbus_leader.bus.server import BusServer
from topicbus_leader.bus.tap import Taps
from topicbus_leader.chat import pairing
from topicbus_leader.model.context import LeaderContext
from topicbus_leader.process.election import LeaderLock
from topicbus_leader.process.wiring import Leader
from topicbus_leader.store import bindings, bot_state, followers, schema
from topicbus_leader.telegram.client import BotClient
from topicbus_leader.views.status import reading
from topicbus_shared.base.errors import ConfigError, TopicbusError
from topicbus_shared.base.files import inode
from topicbus_shared.base.waiting import alongside, race, stop_on_signals
from topicbus_shared.bus.keys import ensure_key
from topicbus_shared.bus.remote import require_local
from topicbus_shared.config.home import Home, make_private
from topicbus_shared.config.settings import Settings
from topicbus_shared.db import sqlite
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Reader, Tx

log = logging.getLogger(__name__)

_LOOK_S = 0.5
_WIND_DOWN_S = 3.0


async def run_leader(
    home: Home, settings: Settings, reload: Callable[[], Settings], *, promoted: bool
) -> None:
    stop = stop_on_signals()
    require_local(home)
    make_private(home.state)
    if home.store.exists():
        # Before the lock, so that a standby has done it long before it is needed.
        sqlite.open_existing(home.store, schema.STORE_SCHEMA, readonly=True, check=True).close()
    gc.freeze()  # Modules stay for good, and a collection that looks through them stalls a prompt.
    seat = LeaderLock(home, promoted=promoted)
    try:
        await race(seat.wait(settings.frozen_after), stop.wait())
        if settings.owner is None:
            settings = reload()  # The leader that this one stood by for may have been paired.
        while seat.taken and not stop.is_set() and await _lead(home, settings, seat, stop, promoted=promoted):
            pass
    except sqlite3.Error as error:
        raise sqlite.explain(home.store, error) from None
    except (OSError, zmq.ZMQError) as error:
        raise TopicbusError(f"Cannot use {home.state}: {error}. Check its disk and permissions.") from None
    finally:
        seat.leave()


async def _lead(
    home: Home, settings: Settings, seat: LeaderLock, stop: asyncio.Event, *, promoted: bool
) -> bool:
    """One epoch. Returns whether another should follow."""
    async with contextlib.AsyncExitStack() as stack:
        key, taps = ensure_key(home.bus_key), Taps(settings.token)
        server = stack.enter_context(contextlib.closing(BusServer(home, key, taps)))
        server.listen()  # First, so that observers can tell a slow start from a frozen leader.
        db = await Database.open(home.store, schema.STORE_SCHEMA, check=False)
        stack.push_async_callback(db.close)
        if promoted:
            require_same_chat(db.read, settings)
        client = BotClient(settings)
        stack.push_async_callback(client.close)

        beginning = db.write("epoch.begin", _begin)
        server.excuse = lambda: db.write_error
        # A full disk can hold it up for ever.
        await race(asyncio.wait([beginning]), _warn_of_full_disk(db, client, settings), stop.wait())
        if stop.is_set():
            beginning.cancel()
            return False
        epoch = beginning.result()
        db.guard = functools.partial(schema.require_epoch, own=epoch)
        settings = await pairing.keep(db, home, settings)
        leader = Leader(LeaderContext(home, settings), db, client, server)

        def keep_house() -> None:
            seat.require_intact()
            if inode(home.store) != store_inode:
                raise TopicbusError(
                    f"{home.store} was removed or replaced, so this leader stops. Start it again."
                )
            server.listen()
            if not home.bus_key.exists():
                ensure_key(home.bus_key, key)

        store_inode = inode(home.store)
        serving = server.serve(epoch, leader.desk.attend)
        async with alongside(serving, leader.run(), _warn_of_full_disk(db, client, settings)):
            seat.announce(epoch)
            log.info("Leading: pid %d, epoch %d%s", os.getpid(), epoch, ", promoted" * promoted)
            ends = [stop.wait(), leader.paired.wait(), *([leader.outlive_use()] if promoted else [])]
            await race(_repeat(keep_house), *ends)
            if not leader.paired.is_set():
                log.info("Stopping")
            await leader.sender.wind_down(_WIND_DOWN_S)
            seat.announce(None)
        return leader.paired.is_set()


def require_promotable(home: Home, settings: Settings) -> None:
    with reading(home) as db:
        if db is not None:
            require_same_chat(db, settings)


def require_same_chat(db: Reader, settings: Settings) -> None:
    """A follower's environment may lack a setting. Leading with it would ignore prompts and move topics."""
    settings = pairing.with_owner(db, settings)
    chats = {binding.chat_id for binding in bindings.every(db)} - {None}
    if chats - {settings.chat_id} or bot_state.current_id(db) not in (None, settings.bot_id):
        raise ConfigError(
            "This follower's `owner`, `chat` or token is not what the workspaces were set up with. "
            "Put them in config.toml; or, to change them, run `topicbus leader` by hand once."
        )


def _begin(tx: Tx) -> int:
    followers.go_offline(tx)
    return schema.begin_epoch(tx)


async def _warn_of_full_disk(db: Database, client: BotClient, settings: Settings) -> None:
    """Straight to Telegram, once for each time, since the outbox is on that disk."""
    text = "⚠️ The leader's disk is full or failing. Messages wait at Telegram, for up to 24 hours."
    while True:
        while not db.write_error:
            await asyncio.sleep(1)
        if settings.chat_id and not bot_state.flood_wait_s(db.read, settings.chat_id):
            await client.call("sendMessage", {"chat_id": settings.chat_id, "text": text})
        while db.write_error:
            await asyncio.sleep(1)


async def _repeat(chore: Callable[[], None]) -> None:
    while True:
        await asyncio.sleep(_LOOK_S)
        chore()
