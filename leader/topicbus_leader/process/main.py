"""The leader process from start to stop: it gets the leader lock, opens the store and the bus, and leads."""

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
from topicbus_leader.bus.tap_notes import TapNotes
from topicbus_leader.chat import group_upgrade, pairing
from topicbus_leader.model.context import LeaderContext
from topicbus_leader.process.clock_watch import ClockWatch
from topicbus_leader.process.election import LeaderLock
from topicbus_leader.process.wiring import Leader
from topicbus_leader.store import bindings, bot_state, chat_upgrades, followers, leader_state, supervisors
from topicbus_leader.store.schema import STORE_SCHEMA
from topicbus_leader.store.snapshot import read_snapshot
from topicbus_leader.telegram.client import BotClient, FinishedCall
from topicbus_leader.turns import approvals
from topicbus_shared.base.errors import ConfigError, TopicbusError
from topicbus_shared.base.files import inode
from topicbus_shared.base.waiting import background_tasks, race, stop_on_signals
from topicbus_shared.bus.keys import ensure_key
from topicbus_shared.bus.remote import require_local
from topicbus_shared.config.home import Home, make_private
from topicbus_shared.config.settings import Settings
from topicbus_shared.db import sqlite
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Reader, Tx
from topicbus_shared.process.open_files import raise_file_limit
from topicbus_shared.process.pinned_code import pin_code

log = logging.getLogger(__name__)

_CHECK_FILES_S = 0.5
_FINISH_SENDS_S = 3.0


async def run_leader(
    home: Home, settings: Settings, reload: Callable[[], Settings], *, promoted: bool
) -> None:
    """Leads until a signal stops it. `promoted` means that a follower started this process."""
    stop = stop_on_signals()
    raise_file_limit()
    pin_code("topicbus_leader", "topicbus_shared", "topicbus_protocol")
    require_local(home)
    make_private(home.state)
    if home.store.exists():
        # The slow check comes before the lock, so that a standby has done it long before it is needed.
        sqlite.open_existing(home.store, STORE_SCHEMA, readonly=True, check=True).close()
    gc.freeze()  # Imported modules stay for good, and a collection that scans them would stall a prompt.
    lock = LeaderLock(home, promoted=promoted)
    try:
        await race(lock.acquire(settings.frozen_after), stop.wait())
        if settings.owner is None:
            settings = reload()  # The bot may have been paired while this process was a standby.
        while (
            lock.is_held
            and not stop.is_set()
            and await _lead_epoch(home, settings, lock, stop, promoted=promoted)
        ):
            pass
    except sqlite3.Error as error:
        raise sqlite.explain(home.store, error) from None
    except (OSError, zmq.ZMQError) as error:
        raise TopicbusError(f"Cannot use {home.state}: {error}. Check its disk and permissions.") from None
    finally:
        lock.release()


def require_promotable(home: Home, settings: Settings) -> None:
    """Raises `ConfigError` if a leader that a follower started with these settings would refuse to lead."""
    with read_snapshot(home) as db:
        if db is not None:
            _require_same_chat(db, settings)


async def _lead_epoch(
    home: Home, settings: Settings, lock: LeaderLock, stop: asyncio.Event, *, promoted: bool
) -> bool:
    """Leads for one epoch. Returns whether another should follow, as after pairing or a group's upgrade."""
    async with contextlib.AsyncExitStack() as stack:
        key, taps = ensure_key(home.bus_key), Taps(settings.token)
        server = stack.enter_context(contextlib.closing(BusServer(home, key, taps)))
        server.listen()  # This comes first, so that observers can tell a slow start from a frozen leader.
        db = await Database.open(home.store, STORE_SCHEMA, check=False)
        stack.push_async_callback(db.close)
        if promoted:
            _require_same_chat(db.read, settings)
        client = BotClient(settings)
        stack.push_async_callback(client.close)
        notes, clock = TapNotes(db.read, taps), ClockWatch(settings.exit_grace)

        def observe_call(call: FinishedCall) -> None:
            notes.show_call(call)
            clock.observe(call)

        db.observe, client.observe = notes.show_committed, observe_call

        beginning = db.write("epoch.begin", functools.partial(_begin_epoch, clock=clock))
        server.not_ready_reason = lambda: db.write_error
        # On a full disk this write waits for ever, and the process must still be able to stop.
        await race(asyncio.wait([beginning]), _warn_of_full_disk(db, client, settings), stop.wait())
        if stop.is_set():
            beginning.cancel()
            return False
        epoch = beginning.result()
        db.guard = functools.partial(leader_state.require_epoch, own=epoch)
        settings = await pairing.save_owner_to_config(db, home, settings)
        settings = group_upgrade.save_chat_to_config(db.read, home, settings)
        leader = Leader(LeaderContext(home, settings), db, client, server, clock)

        serving = server.serve(epoch, leader.dispatcher.handle)
        async with background_tasks(serving, leader.run(), _warn_of_full_disk(db, client, settings)):
            lock.announce(epoch)
            log.info("Leading: pid %d, epoch %d%s", os.getpid(), epoch, ", promoted" * promoted)
            endings = [
                stop.wait(),
                leader.outdated.wait(),
                *([leader.wait_until_unneeded()] if promoted else []),
            ]
            await race(_keep_checking_files(home, lock, server, key, inode(home.store)), *endings)
            if not leader.outdated.is_set():
                log.info("Stopping")
            await leader.in_flight.finish(_FINISH_SENDS_S)
            lock.announce(None)
        return leader.outdated.is_set()


def _require_same_chat(db: Reader, settings: Settings) -> None:
    """Refuses to lead with another bot or chat than the store has.

    A follower's environment may lack a setting, and leading with it would ignore prompts and move topics.
    """
    settings = group_upgrade.settings_with_upgrade(db, pairing.settings_with_owner(db, settings))
    chats = {
        binding.chat_id and chat_upgrades.current_id(db, binding.chat_id) for binding in bindings.every(db)
    } - {None}
    if chats - {settings.chat_id} or bot_state.current_id(db) not in (None, settings.bot_id):
        raise ConfigError(
            "This follower's `owner`, `chat` or token is not what the workspaces were set up with. "
            "Put them in config.toml; or, to change them, run `topicbus leader` by hand once."
        )


def _begin_epoch(tx: Tx, clock: ClockWatch) -> int:
    clock.settle(tx, is_new_epoch=True)
    approvals.expire_left_over(tx)
    followers.go_offline(tx)
    supervisors.go_offline(tx)
    return leader_state.begin_epoch(tx)


async def _keep_checking_files(
    home: Home, lock: LeaderLock, server: BusServer, key: bytes, store_inode: int | None
) -> None:
    """Stops the leader if its lock or store is removed, and puts back its socket and key if they are."""
    while True:
        await asyncio.sleep(_CHECK_FILES_S)
        lock.require_intact()
        if inode(home.store) != store_inode:
            raise TopicbusError(
                f"{home.store} was removed or replaced, so this leader stops. Start it again."
            )
        server.listen()
        if not home.bus_key.exists():
            ensure_key(home.bus_key, key)


async def _warn_of_full_disk(db: Database, client: BotClient, settings: Settings) -> None:
    """Tells the chat whenever writes begin to fail. It bypasses the outbox, which is on that disk."""
    text = "⚠️ The leader's disk is full or failing. Messages wait at Telegram, for up to 24 hours."
    while True:
        while not db.write_error:
            await asyncio.sleep(1)
        chat_id = group_upgrade.settings_with_upgrade(db.read, settings).chat_id
        if chat_id and not bot_state.flood_wait_s(db.read, chat_id):
            await client.call("sendMessage", {"chat_id": chat_id, "text": text})
        while db.write_error:
            await asyncio.sleep(1)
