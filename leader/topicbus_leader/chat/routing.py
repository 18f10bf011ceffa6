"""Decides what each update means, inside the transaction that stores it."""

import json
import logging
from typing import Any

import msgspec

from topicbus_leader import parked
from topicbus_leader.chat import addressing, buttons, commands, held, steering
from topicbus_leader.chat.held import Held
from topicbus_leader.orchestration.state import Turn
from topicbus_leader.site import Site
from topicbus_leader.telegram import bots, outbox, updates
from topicbus_leader.telegram.updates import CallbackQuery, Message, Reaction, Toast, Update
from topicbus_leader.workspaces import sightings
from topicbus_protocol.items import Amend, Hasten, Skip
from topicbus_shared.database import Tx, is_store_fault
from topicbus_shared.errors import Rejected
from topicbus_shared.paths import digest

log = logging.getLogger(__name__)


class Router:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._settings = site.settings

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
        elif update.edited_message:
            self._on_edit(tx, update.edited_message)
        elif update.message_reaction:
            self._on_reaction(tx, update.message_reaction)
        elif updates.IGNORED.isdisjoint(raw):
            raise ValueError(f"an update of an unknown kind ({', '.join(raw.keys() - {'update_id'})})")
        return None

    def _on_message(self, tx: Tx, message: Message, has_other_content: bool) -> None:
        sender_id = message.sender.id if message.sender else 0
        if message.text is None and not has_other_content:
            sightings.observe(tx, message, by_bot=sender_id == self._settings.bot_id)
            return
        sightings.note_use(tx, message.origin.place)
        if not self._settings.allows(sender_id):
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
        request_id = self._id_of(message)
        command = commands.parse(text)
        if command and command.addressee not in ("", bots.username(tx.db).lower()):
            return
        workspace_id = addressing.workspace_for(tx.db, message, self._settings.bot_id)
        try:
            if command and command.name in commands.HANDLERS:
                with tx.attempt():
                    call = commands.Call(self._site, request_id, origin, workspace_id, command.rest)
                    commands.HANDLERS[command.name](tx, call)
            elif workspace_id is not None:
                addressing.submit(tx, workspace_id, Held(request_id, text, origin))
            else:
                addressing.hold(tx, Held(request_id, text, origin))
        except Rejected as refusal:
            outbox.reply(tx, origin, str(refusal))

    def _id_of(self, message: Message) -> str:
        """From the message and not the update, so that it is the same however often it is fetched."""
        return digest(self._settings.bot_id, message.chat.id, message.message_id, message.date)

    def _on_edit(self, tx: Tx, message: Message) -> None:
        if message.text is None or message.sender is None or not self._settings.allows(message.sender.id):
            return
        held.amend(tx, Held(self._id_of(message), message.text, message.origin))
        if turn := steering.current(tx.db, self._id_of(message)):
            _steer(tx, turn, Amend(turn.id, message.text))

    def _on_reaction(self, tx: Tx, reaction: Reaction) -> None:
        if reaction.user is None or not self._settings.allows(reaction.user.id):
            return
        turn = steering.current(tx.db, outbox.turn_of(tx.db, reaction.chat.id, reaction.message_id) or "")
        if turn is not None and "👎" in reaction.added:
            _steer(tx, turn, Skip(turn.id))
        elif turn is not None and "👍" in reaction.added:
            _steer(tx, turn, Hasten(turn.id))

    def _on_tap(self, tx: Tx, query: CallbackQuery) -> Toast | None:
        if not self._settings.allows(query.sender.id):
            log.info("Ignored a tap from user %d, who is not `owner` or in `allowed_users`", query.sender.id)
            return Toast(query.id, "Only allowed users can answer this.") if self._settings.owner else None
        return Toast(query.id, buttons.press(tx, self._site.home, query.data))


def _steer(tx: Tx, turn: Turn, wish: Amend | Skip | Hasten) -> None:
    try:
        steering.wish(tx, turn, wish)
    except Rejected as refusal:
        if turn.origin is not None:
            outbox.reply(tx, turn.origin, str(refusal))
