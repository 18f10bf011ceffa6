"""One epoch of a leader: it opens the bus and the store, leads, and says why it stopped."""

import asyncio
import contextlib
import functools
import logging
import os
from typing import TYPE_CHECKING, NamedTuple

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
from topicbus_leader.telegram.client import BotClient, FinishedCall
from topicbus_leader.turns import approvals
from topicbus_shared.base.errors import ConfigError, TopicbusError
from topicbus_shared.base.files import inode
from topicbus_shared.base.waiting import background_tasks, race
from topicbus_shared.bus.keys import ensure_key
from topicbus_shared.config.home import Home
from topicbus_shared.config.host_file import own_scope
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Reader, Tx

if TYPE_CHECKING:
    from topicbus_leader.process.tenure import Tenure

log = logging.getLogger(__name__)

_CHECK_FILES_S = 0.5
_FINISH_SENDS_S = 3.0


class LeaderProcess(NamedTuple):
    """What outlasts an epoch."""

    home: Home
    lock: LeaderLock
    stop: asyncio.Event
    promoted: bool  # A follower started it.


async def lead_epoch(process: LeaderProcess, settings: Settings, tenure: "Tenure | None" = None) -> bool:
    """Returns whether this process should go on, as after pairing. Only a shared store has a `tenure`."""
    home, lock, stop, promoted = process
    async with contextlib.AsyncExitStack() as stack:
        key, taps = ensure_key(home.bus_key), Taps(settings.token)
        server = stack.enter_context(contextlib.closing(BusServer(home, key, taps)))
        server.listen()  # This comes first, so that observers can tell a slow start from a frozen leader.
        db = await (tenure.open() if tenure else Database.open(home.store, STORE_SCHEMA, check=False))
        stack.push_async_callback(db.close)
        if promoted:
            require_same_chat(db.read, settings)
        client = BotClient(settings, is_host=tenure is not None)
        stack.push_async_callback(client.close)
        if tenure:
            client.may_call = tenure.may_call
            await stack.enter_async_context(background_tasks(tenure.keep(settings)))
        notes, clock = TapNotes(db.read, taps), ClockWatch(settings.exit_grace)

        def observe_call(call: FinishedCall) -> None:
            notes.show_call(call)
            clock.observe(call)
            if tenure:
                tenure.observe(call)

        db.observe, client.observe = notes.show_committed, observe_call

        beginning = db.write("epoch.begin", lambda tx: _begin_epoch(tx, clock, tenure))
        server.not_ready_reason = lambda: db.write_error
        # On a full disk this write waits for ever, and the process must still be able to stop.
        try:
            await race(asyncio.wait([beginning]), _warn_of_full_disk(db, client, settings), stop.wait())
        finally:
            beginning.cancel()
        if stop.is_set():
            return False
        epoch = beginning.result()
        if tenure:  # A paired owner stays in the store, where every host finds it.
            settings = pairing.settings_with_owner(db.read, settings)
        else:
            db.guard = functools.partial(leader_state.require_epoch, own=epoch)
            settings = await pairing.save_owner_to_config(db, home, settings)
        settings = group_upgrade.save_chat_to_config(db.read, home, settings)
        leader = Leader(LeaderContext(home, settings, own_scope(home)), db, client, server, clock)

        serving = server.serve(epoch, leader.dispatcher.handle)
        async with background_tasks(serving, leader.run(), _warn_of_full_disk(db, client, settings)):
            lock.announce(epoch)
            log.info("Leading: pid %d, epoch %d%s", os.getpid(), epoch, ", promoted" * promoted)
            changes = [leader.outdated, *([tenure.should_end] if tenure else [])]
            await race(
                keep_checking_files(process, server, key),
                stop.wait(),
                *(change.wait() for change in changes),
                *([leader.wait_until_unneeded()] if promoted else []),
            )
            if not (goes_on := any(change.is_set() for change in changes)):
                log.info("Stopping")
            await leader.in_flight.finish(_FINISH_SENDS_S)
            lock.announce(None)
        return goes_on


def require_same_chat(db: Reader, settings: Settings) -> None:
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


async def keep_checking_files(process: LeaderProcess, server: BusServer, key: bytes) -> None:
    """Stops the leader if its lock or store is removed, and puts back its socket and key if they are."""
    home, store_inode = process.home, inode(process.home.store)
    while True:
        await asyncio.sleep(_CHECK_FILES_S)
        process.lock.require_intact()
        if inode(home.store) != store_inode:
            raise TopicbusError(
                f"{home.store} was removed or replaced, so this leader stops. Start it again."
            )
        server.listen()
        if not home.bus_key.exists():
            ensure_key(home.bus_key, key)


def _begin_epoch(tx: Tx, clock: ClockWatch, tenure: "Tenure | None") -> int:
    clock.settle(tx, is_new_epoch=True)
    approvals.expire_left_over(tx)
    followers.go_offline(tx)
    supervisors.go_offline(tx)
    return tenure.epoch if tenure else leader_state.begin_epoch(tx)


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
