"""Pairing: whoever sends the one-time code becomes the bot's owner. Nobody without the code gets a reply."""

import logging
import secrets
import time

from msgspec.structs import replace

from topicbus_leader.chat import access, dashboard_view, hints
from topicbus_leader.model.context import LeaderContext
from topicbus_leader.model.problems import Job, Problems
from topicbus_leader.render.text import Text, styled
from topicbus_leader.store import outbox, pairing_state, signals
from topicbus_leader.store.pairing_state import PairedOwner
from topicbus_leader.telegram.poller import Poller
from topicbus_leader.telegram.updates import TelegramMessage
from topicbus_shared.base.waiting import wait_for_event
from topicbus_shared.config.file import write_settings
from topicbus_shared.config.home import Home
from topicbus_shared.config.pairing import LIFETIME_S, new_code, stored_code
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Reader, Tx

log = logging.getLogger(__name__)

_NOT_PAIRED = (
    "Not paired: this was sent anonymously, so the bot cannot tell who you are, and the code is used up. "
    f"{hints.AS_YOURSELF}. Then run topicbus init again for a new link."
)


def try_code(tx: Tx, context: LeaderContext, message: TelegramMessage) -> None:
    """Handles a message while the bot has no owner. Its last word must be the pairing code."""
    code, last_word = stored_code(context.home), "".join((message.text or "").split()[-1:])
    if code is None or not secrets.compare_digest(last_word.encode(errors="replace"), code.text.encode()):
        log.info(
            "Ignored a message from user %d: there is no owner, and it is not the pairing code",
            message.sender_id,
        )
    elif access.is_anonymous(message) or message.forward_origin is not None or not message.sender_id:
        log.warning("The pairing code was forwarded or sent anonymously. Send the new one as yourself.")
        is_first_use = code.is_valid(message.date) and not pairing_state.is_spent(tx.db, code.text)
        if is_first_use and access.is_anonymous(message):
            outbox.reply(tx, message.origin, _NOT_PAIRED)
        pairing_state.spend_code(tx, code.text)
    elif code.is_valid(message.date) and not pairing_state.is_spent(tx.db, code.text):
        chat_id = message.chat.id if message.chat.is_forum else None
        pairing_state.spend_code(tx, code.text)
        pairing_state.save_owner(tx, PairedOwner(message.sender_id, chat_id))
        where = "in this group" if chat_id else "in our private chat"
        if context.settings.chat not in (None, chat_id):
            where = "in the chat that the `chat` setting names"
        if context.settings.roots:
            text = Text(f"Paired: you own this bot. Open a repository, and its agent gets a topic {where}.")
            outbox.reply(tx, message.origin, text, (dashboard_view.OPEN_BUTTON,))
            return
        text = Text("Paired: you own this bot. Run ") + styled("code", "topicbus follow --agent claude")
        outbox.reply(tx, message.origin, text + f" in a repository, and it gets a topic {where}.")


def settings_with_owner(db: Reader, settings: Settings) -> Settings:
    """Adds to the settings an owner who has paired, and is not in them yet."""
    owner = None if settings.owner else pairing_state.owner(db)
    return replace(settings, owner=owner.user_id, chat=settings.chat or owner.chat_id) if owner else settings


async def save_owner_to_config(db: Database, home: Home, settings: Settings) -> Settings:
    """Moves a new owner from the store to the config file, if that can be written. Returns the settings."""
    if pairing_state.owner(db.read) is None:
        return settings
    paired = settings_with_owner(db.read, settings)
    home.pairing.unlink(missing_ok=True)
    if paired is not settings and paired.owner:
        try:
            write_settings(home, {"owner": paired.owner} | ({"chat": paired.chat} if paired.chat else {}))
        except OSError as error:
            log.warning(
                "Cannot write %s (%s), so the store keeps the owner", home.config_file, error.strerror
            )
            return paired
    await db.write("pairing.keep", pairing_state.delete_owner)
    return paired


async def wait_for_owner(
    db: Database, context: LeaderContext, poller: Poller, problems: Problems, username: str
) -> None:
    """Keeps a valid code's link in the log and in `status`, until someone has paired with it."""
    code_spent = db.signal(signals.PAIRING)
    while not (owner := settings_with_owner(db.read, context.settings).owner):
        code_spent.clear()
        code = stored_code(context.home)
        if code is not None and not code.is_valid(time.time()):
            await poller.drain()  # It may have been sent in time, and still be at Telegram.
            if code_spent.is_set():
                continue
        if code is None or not code.is_valid(time.time()) or pairing_state.is_spent(db.read, code.text):
            code = new_code(context.home)
        problems.report(
            Job("pairing"),
            f"The bot has no owner, so it serves nobody. To pair, open {code.link(username)} within "
            f"{LIFETIME_S // 60} minutes; or, to work in a forum group, {code.link(username, group=True)}",
        )
        await wait_for_event(code_spent, 1)
    log.info("Paired with user %d", owner)
