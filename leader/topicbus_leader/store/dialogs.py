"""Dialogs (table `questions`): what the bot asks the user with buttons. Each is answered at most once.

A button's data is `answer:<key>:<choice>`. The key finds the stored dialog, so a button still works after
a restart. `chat/buttons.py` says what each choice does.
"""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct, field

from topicbus_leader.model.address import Origin, Place
from topicbus_leader.render.text import Text
from topicbus_leader.store import outbox
from topicbus_leader.store.outbox import Button, CloseButtons
from topicbus_leader.store.rows import to_json
from topicbus_protocol.items import GitAction
from topicbus_shared.db.transaction import Reader, Tx

BUTTON_PREFIX = "answer"

CANCEL = "cancel"
CONFIRM = "confirm"
DELETE = "delete"
KEEP = "keep"

CANCEL_BUTTON = Button("Cancel", CANCEL)


class RouteDialog(Struct, frozen=True, tag="where-to"):
    """Which workspace should get the unrouted messages of this place?"""

    place: Place


class OldTopicDialog(Struct, frozen=True, tag="old-topic"):
    """Should the topic that a rebind replaced be deleted?"""

    place: Place


class CleanupDialog(Struct, frozen=True, tag="cleanup"):
    """Should the topics of this review be deleted?"""

    review_id: str
    place: Place


class DisconnectDialog(Struct, frozen=True, tag="disconnect"):
    """Should this workspace's follower be stopped, and its topic deleted?"""

    workspace_id: str
    revision: int


class OptionDialog(Struct, frozen=True, tag="pick"):
    """Which model, effort, mode or session should the agent use?"""

    workspace_id: str
    option_kind: str = field(name="what")
    options: tuple[tuple[str, str], ...]  # (value, name)


class WorkspaceMenu(Struct, frozen=True, tag="card"):
    """What should be done with this workspace?"""

    workspace_id: str
    place: Place


class ProjectMenu(Struct, frozen=True, tag="project-card"):
    """What should be done with this project?"""

    project_id: str
    place: Place


class InputDialog(Struct, frozen=True, tag="blank"):
    """An admin request that lacks one `field`. The user gives it by replying."""

    place: Place
    subject: str
    verb: str
    field: str
    target: str = ""
    fields: dict[str, str] = {}


class DeleteDialog(Struct, frozen=True, tag="deletion"):
    """Should this workspace or project be deleted?"""

    subject: str
    target: str
    members: tuple[str, ...] = ()  # The workspaces that the user was told would go with a project.


class GitDialog(Struct, frozen=True, tag="confirmation"):
    """Should the follower carry out the git action that it has described?"""

    workspace_id: str
    action: GitAction = field(name="errand")


class ClearDialog(Struct, frozen=True, tag="clear"):
    """Should this workspace's waiting prompts be dropped?"""

    workspace_id: str
    turn_ids: tuple[str, ...]  # Those that waited when the user was asked.


Dialog = (RouteDialog | OldTopicDialog | CleanupDialog | DisconnectDialog | OptionDialog) | (
    WorkspaceMenu | ProjectMenu | InputDialog | DeleteDialog | GitDialog | ClearDialog
)


class StoredDialog(NamedTuple):
    dialog: Dialog
    verdict: str | None  # What the chat shows in place of its buttons. None while it is open.


def ask_in_reply(tx: Tx, origin: Origin, dialog: Dialog, text: Text | str, choices: Sequence[Button]) -> None:
    key, buttons = _store(tx, outbox.lane_of(origin.place), dialog, choices)
    outbox.post_to_place(tx, origin.place, text, reply_to=origin, buttons=buttons, ref=key)


def ask_in_lane(tx: Tx, lane: str, dialog: Dialog, text: Text | str, choices: Sequence[Button]) -> None:
    key, buttons = _store(tx, lane, dialog, choices)
    outbox.post(tx, lane, text, buttons=buttons, ref=key)


def get(db: Reader, key: str) -> StoredDialog | None:
    row = db.execute("SELECT body, verdict FROM questions WHERE id = ?", (key,)).fetchone()
    return StoredDialog(msgspec.json.decode(row["body"], type=Dialog), row["verdict"]) if row else None


def close(tx: Tx, dialog: Dialog, verdict: str) -> None:
    """Closes every open copy of this dialog, since the same thing may have been asked more than once."""
    query = "SELECT id, lane FROM questions WHERE body = ? AND verdict IS NULL"
    for key, lane in tx.db.execute(query, (to_json(dialog),)).fetchall():
        tx.db.execute("UPDATE questions SET verdict = ? WHERE id = ?", (verdict, key))
        outbox.append(tx, lane, CloseButtons(key, verdict))


def prune(tx: Tx, before: float) -> None:
    tx.db.execute("DELETE FROM questions WHERE at < ?", (before,))


def _store(tx: Tx, lane: str, dialog: Dialog, choices: Sequence[Button]) -> tuple[str, tuple[Button, ...]]:
    """Stores the dialog. Returns its key, and the choices as buttons that carry that key."""
    key = secrets.token_hex(8)
    tx.db.execute("INSERT INTO questions VALUES (?, ?, ?, ?, NULL)", (key, tx.now, lane, to_json(dialog)))
    prefix = f"{BUTTON_PREFIX}:{key}:"
    return key, tuple(msgspec.structs.replace(choice, data=prefix + choice.data) for choice in choices)
