"""The chat messages that hold previews (table `signs`), so that any later leader can delete them."""

from msgspec import Struct
from msgspec.structs import asdict

from topicbus_leader.store import message_index
from topicbus_leader.store.rows import from_row
from topicbus_shared.db.transaction import Reader, Tx


class PreviewMessage(Struct, frozen=True):
    turn_id: str
    workspace_id: str
    chat_id: int
    message_id: int | None  # None if the result of sending it is unknown.


def add(tx: Tx, preview: PreviewMessage) -> None:
    tx.put("signs", "turn_id", **asdict(preview))
    if preview.message_id is not None:
        message_index.record(tx, preview.chat_id, preview.message_id, preview.workspace_id)


def remove(tx: Tx, preview: PreviewMessage) -> None:
    tx.db.execute("DELETE FROM signs WHERE turn_id = ?", (preview.turn_id,))


def delete_all(tx: Tx) -> None:
    tx.db.execute("DELETE FROM signs")


def get(db: Reader, turn_id: str) -> PreviewMessage | None:
    row = db.execute("SELECT * FROM signs WHERE turn_id = ?", (turn_id,)).fetchone()
    return from_row(row, PreviewMessage) if row else None


def of_workspace(db: Reader, workspace_id: str) -> list[PreviewMessage]:
    rows = db.execute("SELECT * FROM signs WHERE workspace_id = ?", (workspace_id,))
    return [from_row(row, PreviewMessage) for row in rows]


def workspace_ids(db: Reader) -> set[str]:
    return {workspace_id for (workspace_id,) in db.execute("SELECT workspace_id FROM signs")}
