"""What previews say, and a record of the messages that hold them, so that any leader can take them down."""

import zlib

from msgspec import Struct
from msgspec.structs import astuple

from topicbus_leader.render.answer import duration
from topicbus_leader.store import message_index
from topicbus_protocol.messages import Progress, ProgressStep
from topicbus_shared.base.text import clip, plural
from topicbus_shared.db.transaction import Reader, Tx

_MARKS = {"completed": "✓", "failed": "✗", "in_progress": "▸"}
_TOOLS = {"tools": 4, "verbose": 10}
_TEXT_CHARS = {"tools": 600, "verbose": 1500}


class PreviewMessage(Struct, frozen=True):
    turn_id: str
    workspace_id: str
    chat_id: int
    message_id: int | None  # None if the outcome of sending it is unknown.


def running(progress: Progress, activity: str, seconds: float, *, is_asking: bool) -> str:
    blocks = [f"{'✋ Waiting for you' if is_asking else '⏳ Working'} · {duration(seconds)}"]
    if activity in _TOOLS:
        tools = progress.tools[-_TOOLS[activity] :]
        blocks.append("\n".join(_line(step, with_detail=False) for step in progress.plan[:10]))
        blocks.append("\n".join(_line(step, with_detail=activity == "verbose") for step in tools))
        text = progress.text.strip()
        blocks.append(text if len(text) <= _TEXT_CHARS[activity] else "…" + text[-_TEXT_CHARS[activity] :])
    return clip("\n\n".join(filter(None, blocks)), 3900)


def waiting(ahead: int) -> str:
    return f"🕓 Waiting behind {plural(ahead, 'prompt')}." if ahead else "🕓 Next."


def draft_id(turn_id: str) -> int:
    """Telegram's stop button gives this back, so it must name the turn also to the next leader."""
    return zlib.crc32(turn_id.encode()) % (2**31 - 1) + 1


def add(tx: Tx, sign: PreviewMessage) -> None:
    tx.db.execute("INSERT OR REPLACE INTO signs VALUES (?, ?, ?, ?)", astuple(sign))
    if sign.message_id is not None:
        message_index.record(tx, sign.chat_id, sign.message_id, sign.workspace_id)


def remove(tx: Tx, sign: PreviewMessage) -> None:
    tx.db.execute("DELETE FROM signs WHERE turn_id = ?", (sign.turn_id,))


def forget_all(tx: Tx) -> None:
    """For a new bot, in whose chat the same ids are other messages."""
    tx.db.execute("DELETE FROM signs")


def get(db: Reader, turn_id: str) -> PreviewMessage | None:
    row = db.execute("SELECT * FROM signs WHERE turn_id = ?", (turn_id,)).fetchone()
    return PreviewMessage(**row) if row else None


def of(db: Reader, workspace_id: str) -> list[PreviewMessage]:
    return [
        PreviewMessage(**row)
        for row in db.execute("SELECT * FROM signs WHERE workspace_id = ?", (workspace_id,))
    ]


def workspaces(db: Reader) -> set[str]:
    return {workspace_id for (workspace_id,) in db.execute("SELECT workspace_id FROM signs")}


def _line(step: ProgressStep, *, with_detail: bool) -> str:
    detail = f": {step.detail}" if with_detail and step.detail else ""
    words = " ".join((step.title + detail).split())
    return f"{_MARKS.get(step.status, '·')} {clip(words, 120 if detail else 70)}"
