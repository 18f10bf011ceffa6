"""Which workspace, turn or dialog each chat message belongs to (table `messages`).

Reactions, edits and replies name only a message, so this is how they find their subject.
"""

from collections.abc import Iterable

import msgspec
from msgspec import Struct

from topicbus_leader.model.user_message import UserMessage
from topicbus_leader.render.text import Text
from topicbus_leader.store.outbox import Button, SendMessage
from topicbus_shared.db.transaction import Reader, Tx

_REPLACE = (
    "INSERT INTO messages VALUES {} ON CONFLICT (chat_id, message_id) DO UPDATE SET at = excluded.at, "
    "workspace_id = excluded.workspace_id, ref = excluded.ref, body = excluded.body, "
    "turn_id = excluded.turn_id"
)
_ROWS_PER_PRUNE = 2000


class SentMessage(Struct, frozen=True):
    chat_id: int
    message_id: int
    text: Text
    lasting_buttons: tuple[Button, ...] = ()


class _StoredBody(Text, frozen=True, omit_defaults=True):
    """An older leader reads this as a `Text`."""

    lasting_buttons: tuple[Button, ...] = ()


def record(
    tx: Tx, chat_id: int, message_id: int, workspace_id: str | None, sent: SendMessage | None = None
) -> None:
    """Indexes one message. The text of one with a `ref` is kept, since closing its buttons must resend it."""
    ref, body = (sent.ref, _encode_body(sent)) if sent and sent.ref else (None, None)
    tx.insert(_REPLACE, [(chat_id, message_id, workspace_id, tx.now, ref, body, None)])


def record_prompts(tx: Tx, prompts: Iterable[tuple[str, UserMessage]]) -> None:
    """Indexes every part of these user messages, each with the id of the workspace that it went to."""
    owners = {  # PostgreSQL refuses a statement that has one key twice.
        (message.origin.place.chat_id, message_id): (workspace_id, tx.now, None, None, message.id)
        for workspace_id, message in prompts
        for message_id in (message.origin.message_id, *message.later_message_ids)
    }
    tx.insert(_REPLACE, [(*key, *rest) for key, rest in owners.items()])


def sent_with_ref(db: Reader, ref: str) -> SentMessage | None:
    """Finds the latest message that was sent with this `ref`."""
    query = "SELECT chat_id, message_id, body FROM messages WHERE ref = ? ORDER BY at DESC, message_id DESC"
    row = db.execute(query, (ref,)).fetchone()
    if row is None:
        return None
    body = msgspec.msgpack.decode(row[2], type=_StoredBody)
    return SentMessage(row[0], row[1], Text(body.text, body.marks), body.lasting_buttons)


def workspace_of(db: Reader, chat_id: int, message_id: int) -> str | None:
    return _column(db, "workspace_id", chat_id, message_id)


def turn_of(db: Reader, chat_id: int, message_id: int) -> str | None:
    """Finds the id of the first turn that a user's message became."""
    return _column(db, "turn_id", chat_id, message_id)


def ref_of(db: Reader, chat_id: int, message_id: int) -> str | None:
    """Finds the `ref` of a message, up to any slash. What follows that tells the copies of a thing apart."""
    ref = _column(db, "ref", chat_id, message_id)
    return ref and ref.partition("/")[0]


def sent_at(db: Reader, ref: str) -> float | None:
    """Finds when the latest message with this `ref` was sent."""
    at: float | None = db.execute("SELECT max(at) FROM messages WHERE ref = ?", (ref,)).fetchone()[0]
    return at


def count_with_ref(db: Reader, ref: str) -> int:
    return int(db.execute("SELECT count(*) FROM messages WHERE ref = ?", (ref,)).fetchone()[0])


def newest_message_id(db: Reader, chat_id: int) -> int | None:
    query = "SELECT max(message_id) FROM messages WHERE chat_id = ?"
    newest: int | None = db.execute(query, (chat_id,)).fetchone()[0]
    return newest


def count_parts(db: Reader, turn_id: str) -> int:
    """Counts the messages that a prompt was joined from."""
    return int(db.execute("SELECT count(*) FROM messages WHERE turn_id = ?", (turn_id,)).fetchone()[0])


def prune(tx: Tx, before: float) -> bool:
    """Deletes some old rows, but none of an open turn or approval. Returns whether there may be more."""
    # An index on `at` would slow every prompt. Message ids rise with time, so old rows are met first anyway.
    old = (
        "SELECT chat_id, message_id FROM messages WHERE at < ? "
        "AND NOT EXISTS (SELECT 1 FROM turns WHERE id = messages.turn_id AND ended_at IS NULL) "
        "AND NOT EXISTS (SELECT 1 FROM requests WHERE id = ref AND verdict IS NULL) LIMIT ?"
    )
    query = f"DELETE FROM messages WHERE (chat_id, message_id) IN ({old})"
    return tx.db.execute(query, (before, _ROWS_PER_PRUNE)).rowcount == _ROWS_PER_PRUNE


def delete_all(tx: Tx) -> None:
    tx.db.execute("DELETE FROM messages")


def _encode_body(sent: SendMessage) -> bytes:
    lasting = tuple(button for button in sent.buttons if button.is_lasting)
    return msgspec.msgpack.encode(_StoredBody(sent.text.text, sent.text.marks, lasting))


def _column(db: Reader, column: str, chat_id: int, message_id: int) -> str | None:
    query = f"SELECT {column} FROM messages WHERE chat_id = ? AND message_id = ?"
    row = db.execute(query, (chat_id, message_id)).fetchone()
    return row[0] if row else None
