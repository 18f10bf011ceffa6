"""Follows the bot's group when Telegram turns it into a supergroup, which has a new id.

1. The first sign is recorded: a service message in either chat, or the refusal of any call to the old one.
   From then on messages in both chats count, and replies go to the new one.
2. The epoch ends, as it does after pairing. Every later one reads the old id in its settings as the new one.
3. The next epoch moves the work before it sends anything, so that no call is in flight during the move.
"""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from topicbus_leader.chat import target
from topicbus_leader.model.address import Place, is_basic_group, is_group
from topicbus_leader.store import (
    bindings,
    bot_state,
    chat_upgrades,
    members,
    outbox,
    preview_messages,
    signals,
    unrouted,
)
from topicbus_leader.store.snapshot import read_snapshot
from topicbus_leader.telegram.client import BotClient
from topicbus_leader.telegram.poller import Poller
from topicbus_leader.telegram.results import CallFailure, CallNotSent, CallOk, CallRefused, is_final
from topicbus_leader.turns import approvals
from topicbus_shared.base.errors import ConfigError
from topicbus_shared.base.waiting import race
from topicbus_shared.config.file import write_settings
from topicbus_shared.config.home import Home
from topicbus_shared.config.settings import Settings, load_settings
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Reader, Tx

log = logging.getLogger(__name__)

_DRAIN_S = 5.0
_FOLLOWED = "This group has become a supergroup, and the bot has moved with it."


def settings_with_upgrade(db: Reader, settings: Settings) -> Settings:
    """Replaces a `chat` that has been upgraded with its new id."""
    chat_id = settings.chat and chat_upgrades.current_id(db, settings.chat)
    return settings if chat_id == settings.chat else replace(settings, chat=chat_id)


def read_upgraded_settings(home: Home, settings: Settings) -> Settings:
    """Does the same from outside the leader's process."""
    with read_snapshot(home) as db:
        return settings if db is None else settings_with_upgrade(db, settings)


def save_chat_to_config(db: Reader, home: Home, settings: Settings) -> Settings:
    """Puts the new id in the config file, if that has the old one and is writable. Returns the settings."""
    upgraded = settings_with_upgrade(db, settings)
    if upgraded is not settings and upgraded.chat:
        log.info("Chat %s has become the supergroup %d", settings.chat, upgraded.chat)
        try:
            if load_settings(home, {}).chat == settings.chat:
                write_settings(home, {"chat": upgraded.chat})
        except (OSError, ConfigError) as error:
            log.warning("Cannot update %s, so only the store has the new id: %s", home.config_file, error)
    return upgraded


def settings_for_message(db: Reader, settings: Settings, chat_id: int) -> Settings:
    """Makes `chat` the id that a message has, if that is our group's other id."""
    if chat_id == settings.chat or settings.chat is None or not is_group(chat_id):
        return settings
    is_ours = chat_upgrades.current_id(db, chat_id) == chat_upgrades.current_id(db, settings.chat)
    return replace(settings, chat=chat_id) if is_ours else settings


def record_announced(tx: Tx, settings: Settings, batch: list[dict[str, Any]]) -> None:
    """Records an upgrade that a batch announces. Call it first: a prompt can come before the announcement."""
    for old_id, new_id in _announced(batch):
        _record(tx, settings, old_id, new_id)


def move_work(tx: Tx, old_id: int, new_id: int) -> None:
    """Brings to the supergroup what was waiting in the group. Its bindings must have moved already."""
    outbox.move_lane(tx, Place(old_id, None), Place(new_id, None))
    preview_messages.delete_all(tx)  # They can be neither edited nor deleted, so new ones are posted.
    for binding in bindings.every(tx.db):
        approvals.show_again(tx, binding.workspace_id)
    if unrouted.count(tx.db, Place(old_id, None)):
        target.offer_unrouted(tx, Place(new_id, None))
    chat_upgrades.finish_move(tx, new_id)


class UpgradeWatch:
    """Learns of an upgrade from Telegram's refusals, and says when the epoch must end."""

    def __init__(self, db: Database, client: BotClient, poller: Poller, settings: Settings) -> None:
        self._db = db
        self._client = client
        self._poller = poller
        self._settings = settings
        self._refused: asyncio.Queue[tuple[int, int]] = asyncio.Queue()
        client.on_upgraded_chat = lambda old_id, new_id: self._refused.put_nowait((old_id, new_id))

    async def wait_for_upgrade(self, chat_id: int) -> None:
        """Returns once an upgrade is recorded that this epoch has not moved the work for."""
        await race(self._record_refusals(), self._wait_until_recorded(chat_id))
        # What was written before the bot knew of topics there is still routed as in a chat without them.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DRAIN_S):
                await self._poller.drain()

    async def check_batch(self, batch: list[dict[str, Any]]) -> CallFailure | None:
        """Asks whether our basic group was upgraded, if an allowed user has written in an unknown supergroup.

        The service messages may have been lost. Returns the failure if the batch must wait for an answer.
        """
        db, settings, chat_id = self._db.read, self._settings, self._settings.chat_id
        if chat_id is None or not is_basic_group(chat_id) or chat_upgrades.is_upgraded(db, chat_id):
            return None
        is_announced = any(old_id == chat_id for old_id, _ in _announced(batch))
        if is_announced or not any(_is_allowed_in_supergroup(settings, raw) for raw in batch):
            return None
        if bot_state.flood_wait_s(db, chat_id):
            return CallNotSent("a flood limit delays the check for an upgrade of the group")
        # Only a call that writes is known to be refused, and this one leaves nothing in the chat.
        result = await self._client.call("sendChatAction", {"chat_id": chat_id, "action": "typing"})
        if isinstance(result, CallRefused) and result.migrate_to_chat_id is not None:
            await self._save(chat_id, result.migrate_to_chat_id)
        return None if isinstance(result, CallOk) or is_final(result) else result

    async def _record_refusals(self) -> None:
        while True:
            await self._save(*await self._refused.get())

    async def _save(self, old_id: int, new_id: int) -> None:
        if _is_news(self._db.read, self._settings, old_id, new_id):
            record = functools.partial(_record, settings=self._settings, old_id=old_id, new_id=new_id)
            await self._db.write("chat.upgrade", record)

    async def _wait_until_recorded(self, chat_id: int) -> None:
        db, recorded = self._db.read, self._db.signal(signals.CHAT_UPGRADE)
        while chat_upgrades.unmoved_from(db, chat_upgrades.current_id(db, chat_id)) is None:
            await recorded.wait()
            recorded.clear()


def _is_news(db: Reader, settings: Settings, old_id: int, new_id: int) -> bool:
    """Checks for a first sign about our own group. The user may have set `chat` to the new id already."""
    is_ours = settings.chat_id in (old_id, new_id) and is_group(old_id) and is_group(new_id)
    return is_ours and old_id != new_id and not chat_upgrades.is_upgraded(db, old_id)


def _record(tx: Tx, settings: Settings, old_id: int, new_id: int) -> None:
    if _is_news(tx.db, settings, old_id, new_id):
        chat_upgrades.record(tx, old_id, new_id)
        members.move(tx, old_id, new_id)
        outbox.post_to_place(tx, Place(new_id, None), _FOLLOWED)


def _announced(batch: list[dict[str, Any]]) -> Iterator[tuple[int, int]]:
    """Lists the old and the new id of each service message about an upgrade."""
    for raw in batch:
        match raw.get("message"):
            case {"migrate_to_chat_id": int(new_id), "chat": {"id": int(old_id)}}:
                yield old_id, new_id
            case {"migrate_from_chat_id": int(old_id), "chat": {"id": int(new_id)}}:
                yield old_id, new_id
            case _:
                pass


def _is_allowed_in_supergroup(settings: Settings, raw: dict[str, Any]) -> bool:
    match raw.get("message"):
        case {"chat": {"type": "supergroup"}, "from": {"id": int(user_id)}}:
            return settings.allows(user_id)
        case _:
            return False
