"""Getting an owner. Only the code makes one, and whoever lacks it gets no reply."""

import logging
import secrets
import time

from msgspec.structs import replace

from topicbus_leader.model.context import LeaderContext
from topicbus_leader.model.problems import Problems
from topicbus_leader.render.text import Text, styled
from topicbus_leader.store import outbox
from topicbus_leader.telegram.poller import Poller
from topicbus_leader.telegram.updates import TelegramMessage
from topicbus_shared.base.waiting import wait_for_event
from topicbus_shared.config.file import write_settings
from topicbus_shared.config.home import Home
from topicbus_shared.config.pairing import LIFE_S, new_code, stored_code
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Reader, Tx

log = logging.getLogger(__name__)

_SIGNAL = "paired"


def take(tx: Tx, site: LeaderContext, message: TelegramMessage) -> None:
    """Takes a message while there is no owner."""
    code, said = stored_code(site.home), (message.text or "").split()[-1:]
    if (
        code is None
        or not said
        or not secrets.compare_digest(said[0].encode(errors="replace"), code.text.encode())
    ):
        log.info(
            "Ignored a message from user %d: there is no owner, and it is not the pairing code",
            message.sender_id,
        )
    elif message.sender_chat is not None or message.forward_origin is not None or not message.sender_id:
        log.warning("The pairing code was forwarded or sent anonymously. Send the new one as yourself.")
        tx.db.execute("INSERT OR IGNORE INTO spent_codes VALUES (?)", (code.text,))
        tx.wake(_SIGNAL)
    elif code.is_valid(message.date) and not _is_spent(tx.db, code.text):
        chat_id = message.chat.id if message.chat.is_forum else None
        tx.db.execute("INSERT INTO spent_codes VALUES (?)", (code.text,))
        tx.db.execute("INSERT INTO pairing VALUES (?, ?)", (message.sender_id, chat_id))
        tx.wake(_SIGNAL)
        where = "in this group" if chat_id else "in our private chat"
        if site.settings.chat is not None and site.settings.chat != chat_id:
            where = "in the chat that the `chat` setting names"
        text = Text("Paired: you own this bot. Run ") + styled("code", "topicbus follow --agent claude")
        outbox.reply(tx, message.origin, text + f" in a repository, and it gets a topic {where}.")


def with_owner(db: Reader, settings: Settings) -> Settings:
    """The settings, with the result of a pairing that is not in them yet."""
    row = None if settings.owner else db.execute("SELECT owner, chat_id FROM pairing").fetchone()
    return replace(settings, owner=row[0], chat=settings.chat or row[1]) if row else settings


async def keep(db: Database, home: Home, settings: Settings) -> Settings:
    """Moves a pairing's result into the config file. If that cannot be written, the store keeps it."""
    if db.read.execute("SELECT 1 FROM pairing").fetchone() is None:
        return settings
    paired = with_owner(db.read, settings)
    home.pairing.unlink(missing_ok=True)
    if paired is not settings and paired.owner:
        try:
            write_settings(home, {"owner": paired.owner} | ({"chat": paired.chat} if paired.chat else {}))
        except OSError as error:
            log.warning(
                "Cannot write %s (%s), so the store keeps the owner", home.config_file, error.strerror
            )
            return paired
    await db.write("pairing.keep", lambda tx: tx.db.execute("DELETE FROM pairing"))
    return paired


async def invite(
    db: Database, site: LeaderContext, poller: Poller, problems: Problems, username: str
) -> None:
    """Keeps a live code on show. Returns once it has been used."""
    changed = db.signal(_SIGNAL)
    while not with_owner(db.read, site.settings).owner:
        changed.clear()
        code = stored_code(site.home)
        if code is not None and not code.is_valid(time.time()):
            await poller.drain()  # It may have been sent in time.
            if changed.is_set():
                continue
        if code is None or not code.is_valid(time.time()) or _is_spent(db.read, code.text):
            code = new_code(site.home)
        problems.report(
            "owner",
            f"The bot has no owner, so it serves nobody. To pair, open {code.link(username)} within "
            f"{LIFE_S // 60} minutes; or, to work in a forum group, {code.link(username, group=True)}",
        )
        await wait_for_event(changed, 1)
    log.info("Paired with user %d", with_owner(db.read, site.settings).owner)


def _is_spent(db: Reader, code: str) -> bool:
    return db.execute("SELECT 1 FROM spent_codes WHERE code = ?", (code,)).fetchone() is not None
