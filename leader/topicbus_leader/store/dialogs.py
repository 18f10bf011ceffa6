"""The bot's own questions: asked with buttons, stored, and answered at most once."""

import secrets
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from topicbus_leader.model.address import Origin, Place
from topicbus_leader.render.text import Text
from topicbus_leader.store import outbox
from topicbus_leader.store.outbox import Button, CloseButtons
from topicbus_protocol.items import GitAction
from topicbus_shared.db.transaction import Reader, Tx

BUTTON = "answer"
CANCEL = "cancel"
DELETE = "delete"
KEEP = "keep"

CONFIRM = "confirm"
CANCEL_BUTTON = Button("Cancel", CANCEL)
DELETE_OR_KEEP = (Button("Delete it", DELETE, "danger"), Button("Keep it", KEEP))


class RouteDialog(Struct, frozen=True, tag="where-to"):
    """Where should the messages held in this place go?"""

    place: Place


class OldTopicDialog(Struct, frozen=True, tag="old-topic"):
    place: Place


class CleanupDialog(Struct, frozen=True, tag="cleanup"):
    review_id: str
    place: Place


class DisconnectDialog(Struct, frozen=True, tag="disconnect"):
    workspace_id: str
    revision: int


class OptionDialog(Struct, frozen=True, tag="pick"):
    workspace_id: str
    what: str
    options: tuple[tuple[str, str], ...]  # (value, name)


class WorkspaceMenu(Struct, frozen=True, tag="card"):
    """What should be done with this workspace?"""

    workspace_id: str
    place: Place


class ProjectMenu(Struct, frozen=True, tag="project-card"):
    project_id: str
    place: Place


class InputDialog(Struct, frozen=True, tag="blank"):
    """An order that lacks one field, which a reply gives."""

    place: Place
    subject: str
    verb: str
    field: str
    target: str = ""
    fields: dict[str, str] = {}


class DeleteDialog(Struct, frozen=True, tag="deletion"):
    subject: str
    target: str
    members: tuple[str, ...] = ()  # The workspaces that the user was told would go with a project.


class GitDialog(Struct, frozen=True, tag="confirmation"):
    workspace_id: str
    errand: GitAction


Dialog = (
    OptionDialog
    | RouteDialog
    | OldTopicDialog
    | CleanupDialog
    | DisconnectDialog
    | WorkspaceMenu
    | ProjectMenu
    | InputDialog
    | DeleteDialog
    | GitDialog
)


def ask(tx: Tx, origin: Origin, question: Dialog, text: Text | str, choices: Sequence[Button]) -> None:
    """Asks in reply to a message. Each choice's `data` is what `answers` is given."""
    key, buttons = _store(tx, outbox.lane_of(origin.place), question, choices)
    outbox.tell(tx, origin.place, text, reply_to=origin, buttons=buttons, ref=key)


def ask_in_lane(tx: Tx, lane: str, question: Dialog, text: Text | str, choices: Sequence[Button]) -> None:
    key, buttons = _store(tx, lane, question, choices)
    outbox.post(tx, lane, text, buttons=buttons, ref=key)


def get(db: Reader, key: str) -> tuple[Dialog, str | None] | None:
    """The question, and its verdict if it has one."""
    row = db.execute("SELECT body, verdict FROM questions WHERE id = ?", (key,)).fetchone()
    return (msgspec.json.decode(row["body"], type=Dialog), row["verdict"]) if row else None


def close(tx: Tx, question: Dialog, verdict: str) -> None:
    """Settles every open asking of this question."""
    body = msgspec.json.encode(question).decode()
    for key, lane in tx.db.execute(
        "SELECT id, lane FROM questions WHERE body = ? AND verdict IS NULL", (body,)
    ).fetchall():
        tx.db.execute("UPDATE questions SET verdict = ? WHERE id = ?", (verdict, key))
        outbox.append(tx, lane, CloseButtons(key, verdict))


def prune(tx: Tx, before: float) -> None:
    tx.db.execute("DELETE FROM questions WHERE at < ?", (before,))


def _store(tx: Tx, lane: str, question: Dialog, choices: Sequence[Button]) -> tuple[str, tuple[Button, ...]]:
    key = secrets.token_hex(8)
    values = (key, tx.now, lane, msgspec.json.encode(question).decode())
    tx.db.execute("INSERT INTO questions VALUES (?, ?, ?, ?, NULL)", values)
    return key, tuple(msgspec.structs.replace(each, data=f"{BUTTON}:{key}:{each.data}") for each in choices)
