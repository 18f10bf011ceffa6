"""Whose each message in the chat is, since reactions, edits and old buttons name no topic."""

from collections.abc import Iterable

import msgspec
from msgspec import Struct

from topicbus_leader.render.text import Text
from topicbus_leader.store.outbox import SendMessage
from topicbus_shared.db.transaction import Reader, Tx


class Posted(Struct, frozen=True):
    chat_id: int
    message_id: int
    text: Text


def record(
    tx: Tx, chat_id: int, message_id: int, workspace_id: str | None, send: SendMessage | None = None
) -> None:
    ref, body = (send.ref, msgspec.msgpack.encode(send.text)) if send and send.ref else (None, None)
    values = (chat_id, message_id, workspace_id, tx.now, ref, body)
    tx.db.execute("INSERT OR REPLACE INTO messages VALUES (?, ?, ?, ?, ?, ?, NULL)", values)


def record_prompts(tx: Tx, messages: Iterable[tuple[int, int, str, str]]) -> None:
    """For the user's: each one's chat, its id, and the workspace and turn that it went to."""
    query = "REPLACE INTO messages (at, chat_id, message_id, workspace_id, turn_id) VALUES {}"
    tx.insert(query, [(tx.now, *message) for message in messages])


def posted(db: Reader, ref: str) -> Posted | None:
    row = db.execute(
        "SELECT chat_id, message_id, body FROM messages WHERE ref = ? ORDER BY at DESC", (ref,)
    ).fetchone()
    return Posted(row[0], row[1], msgspec.msgpack.decode(row[2], type=Text)) if row else None


def owner_of(db: Reader, chat_id: int, message_id: int) -> str | None:
    query = "SELECT workspace_id FROM messages WHERE chat_id = ? AND message_id = ?"
    row = db.execute(query, (chat_id, message_id)).fetchone()
    return row[0] if row else None


def turn_of(db: Reader, chat_id: int, message_id: int) -> str | None:
    """The id of the prompt that a user's message became."""
    query = "SELECT turn_id FROM messages WHERE chat_id = ? AND message_id = ?"
    row = db.execute(query, (chat_id, message_id)).fetchone()
    return row[0] if row else None


def newest(db: Reader, chat_id: int) -> int | None:
    found: int | None = db.execute(
        "SELECT max(message_id) FROM messages WHERE chat_id = ?", (chat_id,)
    ).fetchone()[0]
    return found


def pieces_of(db: Reader, turn_id: str) -> int:
    return int(db.execute("SELECT count(*) FROM messages WHERE turn_id = ?", (turn_id,)).fetchone()[0])


def ref_of(db: Reader, chat_id: int, message_id: int) -> str | None:
    row = db.execute(
        "SELECT ref FROM messages WHERE chat_id = ? AND message_id = ?", (chat_id, message_id)
    ).fetchone()
    return row[0] if row else None


def prune(tx: Tx, before: float) -> bool:
    """Some old records, but none of an open turn or request. Returns whether there may be more."""
    # No index on `at`, which every prompt would pay for: ids rise with time, so the old ones are met first.
    old = (
        "SELECT chat_id, message_id FROM messages WHERE at < ? "
        "AND NOT EXISTS (SELECT 1 FROM turns WHERE id = messages.turn_id AND ended_at IS NULL) "
        "AND NOT EXISTS (SELECT 1 FROM requests WHERE id = ref AND verdict IS NULL) LIMIT 2000"
    )
    return (
        tx.db.execute(f"DELETE FROM messages WHERE (chat_id, message_id) IN ({old})", (before,)).rowcount
        == 2000
    )


def forget_messages(tx: Tx) -> None:
    """A new bot cannot edit the old one's messages, and may reuse their ids."""
    tx.db.execute("DELETE FROM messages")
