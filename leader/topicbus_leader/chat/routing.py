"""Decides what each update means, inside the transaction that stores it."""

import json
import logging
from typing import Any

import msgspec

from topicbus_leader import parked
from topicbus_leader.chat import approvals, commands, interruptions
from topicbus_leader.orchestration.commands import RequestTurn
from topicbus_leader.telegram import bots, outbox, updates
from topicbus_leader.telegram.text import Text
from topicbus_leader.telegram.updates import CallbackQuery, Message, Toast, Update
from topicbus_leader.workspaces import bindings, queueing
from topicbus_shared.config import Settings
from topicbus_shared.database import Tx, is_store_fault
from topicbus_shared.paths import Home, digest

log = logging.getLogger(__name__)


class Router:
    def __init__(self, settings: Settings, home: Home) -> None:
        self._settings = settings
        self._home = home

    def route(self, tx: Tx, raw: dict[str, Any]) -> Toast | None:
        """Never fails over what an update holds: one that cannot be understood is parked."""
        try:
            with tx.attempt():
                return self._understand(tx, raw)
        except Exception as error:
            if is_store_fault(error):
                raise
            body = json.dumps(raw)
            parked.park(tx, parked.Kind.UPDATE, None, f"not understood: {error}", body, body.encode())
            return None

    def _understand(self, tx: Tx, raw: dict[str, Any]) -> Toast | None:
        update = msgspec.convert(raw, Update)
        if update.callback_query:
            return self._on_tap(tx, update.callback_query)
        if update.message:
            self._on_message(tx, update.message, updates.has_other_content(raw["message"]))
        elif updates.IGNORED.isdisjoint(raw):
            raise ValueError(f"an update of an unknown kind ({', '.join(raw.keys() - {'update_id'})})")
        return None

    def _on_message(self, tx: Tx, message: Message, has_other_content: bool) -> None:
        sender_id = message.sender.id if message.sender else 0
        if message.forum_topic_created and sender_id == self._settings.bot_id:
            bindings.claim_topic(tx, message.origin.place, message.forum_topic_created.name)
        elif message.text is None and not has_other_content:
            pass  # A service message.
        elif not self._settings.allows(sender_id):
            log.info("Ignored a message from user %d, who is not `owner` or in `allowed_users`", sender_id)
        elif message.chat.id != self._settings.chat_id and message.chat.type != "private":
            log.info("Ignored a message in chat %d, which is not `chat`", message.chat.id)
        else:
            tx.wake(outbox.USER_SPOKE)
            if message.text is None:
                outbox.reply(tx, message.origin, "Only text reaches the agent, so this was not passed on.")
            else:
                self._on_text(tx, message, message.text)

    def _on_text(self, tx: Tx, message: Message, text: str) -> None:
        origin = message.origin
        # From the message and not the update, so that it is the same however often it is fetched.
        request_id = digest(self._settings.bot_id, message.chat.id, message.message_id, message.date)
        command = commands.parse(text)
        if command and command.addressee not in ("", bots.username(tx.db).lower()):
            return
        if command and command.name in commands.NAMES:
            commands.run(tx, self._home, command, request_id, origin)
        elif workspace_id := bindings.owner_of(tx.db, origin.place):
            receipt = queueing.enqueue(tx, RequestTurn(workspace_id, request_id, text, origin))
            outbox.record(tx, message.chat.id, message.message_id, workspace_id)
            if receipt.refusal and not receipt.repeated:
                outbox.reply(tx, origin, receipt.refusal.text)
        else:
            hint = Text(
                "No agent got this, because it is not in a workspace's topic. Send it in one of them.\n\n"
            )
            outbox.reply(tx, origin, hint + commands.directory(tx.db))

    def _on_tap(self, tx: Tx, query: CallbackQuery) -> Toast | None:
        if not self._settings.allows(query.sender.id):
            log.info("Ignored a tap from user %d, who is not `owner` or in `allowed_users`", query.sender.id)
            return Toast(query.id, "Only allowed users can answer this.") if self._settings.owner else None
        told = None
        match query.data.split(":"):
            case [approvals.BUTTON, key, index] if index.isdecimal():
                told = approvals.choose(tx, key, int(index))
            case [interruptions.RETRY | interruptions.CONTINUE as action, turn_id]:
                told = interruptions.run_again(tx, action, turn_id)
        return Toast(query.id, told or "This button no longer does anything.")
