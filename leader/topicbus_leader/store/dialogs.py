"""Dialogs (table `questions`): what the bot asks the user. Each is answered at most once.

A button's data is `answer:<key>:<choice>`. The key finds the stored dialog, so a button still works after
a restart. `chat/buttons.py` says what each choice does.
"""

import secrets
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import UNSET, Struct, UnsetType, field

from topicbus_leader.model.address import Origin, Place
from topicbus_leader.model.race import RaceRequest
from topicbus_leader.render.notice import notice, plain_notice
from topicbus_leader.render.text import Text
from topicbus_leader.store import outbox
from topicbus_leader.store.openings import DirectoryRequest
from topicbus_leader.store.outbox import Button, CloseButtons, SendMessage
from topicbus_leader.store.rows import to_json
from topicbus_protocol.items import CardButton, GitAction
from topicbus_shared.base.text import clip
from topicbus_shared.db.sql import Row
from topicbus_shared.db.transaction import Reader, Tx

BUTTON_PREFIX = "answer"

CANCEL = "cancel"
CONFIRM = "confirm"
DELETE = "delete"
KEEP = "keep"

CANCEL_BUTTON = Button("Cancel", CANCEL)

_MAX_PREFACE_CHARS = 3000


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
    # Its message ends with this. Unset if that has a Cancel button instead of forcing a reply.
    question: str | UnsetType = UNSET


class RequestCard(Struct, frozen=True, tag="request-card"):
    """A copy of an approval, with its buttons. Its key is the approval's id, a slash and a token."""

    place: Place
    earlier_parts: int  # How many messages come before the one with the buttons.


class DeleteDialog(Struct, frozen=True, tag="deletion"):
    """Should this workspace or project be deleted?"""

    subject: str
    target: str
    members: tuple[str, ...] = ()  # The workspaces that the user was told would go with a project.


class GitDialog(Struct, frozen=True, tag="confirmation"):
    """Should the follower carry out the git action that it has described?"""

    workspace_id: str
    action: GitAction = field(name="errand")
    label: str | UnsetType = UNSET  # Of its one button, if it is an offer and not a question.


class CardDialog(Struct, frozen=True, tag="follower-card"):
    """Which of the next steps that a follower's card offers should be taken?"""

    workspace_id: str
    subject: str
    buttons: tuple[CardButton, ...]
    on_reply: GitAction | None


class ClearDialog(Struct, frozen=True, tag="clear"):
    """Should this workspace's waiting prompts be dropped?"""

    workspace_id: str
    turn_ids: tuple[str, ...]  # Those that waited when the user was asked.


class RaceRetryDialog(Struct, frozen=True, tag="race-retry"):
    """Should this refused race be tried again? A reply gives it other agents."""

    request: RaceRequest


class RaceEndDialog(Struct, frozen=True, tag="race-end"):
    """Which of this race's entrants should be removed?"""

    race_id: str
    terms: str  # A digest of what the user was told would be lost.


class FoundRepository(Struct, frozen=True):
    """One line of a `RepositoryDialog`. Copies of the same name on several machines share a line."""

    label: str
    copies: tuple[tuple[str, str], ...]  # (machine, path)


class RepositoryDialog(Struct, frozen=True, tag="repository"):
    """Which repository should be opened, and on which machine?"""

    opening_id: str
    lane: str
    heading: str
    found: tuple[FoundRepository, ...]
    agent: str


class AgentDialog(Struct, frozen=True, tag="agent"):
    """Which agent should this directory be opened with?"""

    request: DirectoryRequest
    agents: tuple[str, ...]


Dialog = (
    (RepositoryDialog | AgentDialog | CardDialog | RaceRetryDialog | RaceEndDialog)
    | (RouteDialog | OldTopicDialog | CleanupDialog | DisconnectDialog | OptionDialog)
    | (WorkspaceMenu | ProjectMenu | InputDialog | DeleteDialog | GitDialog | ClearDialog | RequestCard)
)


_SomeDialog = TypeVar("_SomeDialog", bound=Dialog)


class StoredDialog(NamedTuple):
    dialog: Dialog
    verdict: str | None  # How it was answered. None while it is open.


def ask_in_reply(tx: Tx, origin: Origin, dialog: Dialog, text: Text | str, choices: Sequence[Button]) -> None:
    key, buttons = _store(tx, outbox.lane_of(origin.place), dialog, choices)
    outbox.post_to_place(tx, origin.place, text, reply_to=origin, buttons=buttons, ref=key)


def ask_in_lane(
    tx: Tx,
    lane: str,
    dialog: Dialog,
    text: Text | str,
    choices: Sequence[Button],
    reply_to: Origin | None = None,
) -> None:
    key, buttons = _store(tx, lane, dialog, choices)
    outbox.post(tx, lane, text, reply_to=reply_to, buttons=buttons, ref=key)


def show_other_choices(tx: Tx, key: str, lane: str, text: Text, choices: Sequence[Button]) -> None:
    """Edits an open dialog's message, as for another page of it."""
    outbox.append(tx, lane, CloseButtons(key, "", _with_key(key, choices), text))


def ask_for_reply(tx: Tx, dialog: InputDialog, preface: str = "", reply_to: Origin | None = None) -> None:
    """Posts a question that the user's next message replies to, unless they close the reply."""
    lane = outbox.lane_of(dialog.place)
    key, _ = _store(tx, lane, dialog, ())
    text = (notice(clip(preface, _MAX_PREFACE_CHARS)) + "\n\n" if preface else Text()) + str(dialog.question)
    hint = "The path" if dialog.verb == "create" else f"The new {dialog.field}"
    outbox.append(tx, lane, SendMessage(text, reply_to, ref=key, place=dialog.place, reply_hint=hint))


def key_by_question(db: Reader, place: Place, text: str) -> str | None:
    """Finds the input dialog that a message asks, for when its send was never recorded."""
    query = (
        "SELECT id FROM questions WHERE lane = ? AND instr(?, json_extract(body, '$.question')) > 0 "
        "ORDER BY at DESC LIMIT 1"
    )
    row = db.execute(query, (outbox.lane_of(place), text)).fetchone()
    return row[0] if row else None


def add_request_card(tx: Tx, key: str, card: RequestCard) -> None:
    _insert(tx, key, outbox.lane_of(card.place), card)


def close_request_cards(tx: Tx, approval_id: str, verdict: str) -> None:
    query = "SELECT * FROM questions WHERE id > ? AND id < ? AND verdict IS NULL"
    for row in tx.db.execute(query, (f"{approval_id}/", f"{approval_id}/~")).fetchall():
        _close_row(tx, row, verdict)


def close_cards(tx: Tx, workspace_id: str, subject: str, verdict: str) -> None:
    def matches(card: CardDialog) -> bool:
        return (card.workspace_id, card.subject) == (workspace_id, subject)

    _close_matching(tx, CardDialog, matches, verdict, is_shown=False)


def close_race_endings(tx: Tx, race_id: str, verdict: str) -> None:
    _close_matching(tx, RaceEndDialog, lambda ending: ending.race_id == race_id, verdict)


def get(db: Reader, key: str) -> StoredDialog | None:
    row = db.execute("SELECT body, verdict FROM questions WHERE id = ?", (key,)).fetchone()
    return StoredDialog(msgspec.json.decode(row["body"], type=Dialog), row["verdict"]) if row else None


def close(tx: Tx, dialog: Dialog, verdict: str, *, is_shown: bool = True) -> None:
    """Closes every open copy of this dialog, since the same thing may have been asked more than once.

    A verdict that is not shown under the message only answers a late tap.
    """
    _close_matching(tx, type(dialog), lambda other: other == dialog, plain_notice(verdict), is_shown=is_shown)


def prune(tx: Tx, before: float) -> None:
    tx.db.execute("DELETE FROM questions WHERE at < ?", (before,))


def _store(tx: Tx, lane: str, dialog: Dialog, choices: Sequence[Button]) -> tuple[str, tuple[Button, ...]]:
    """Stores the dialog. Returns its key, and the choices as buttons that carry that key."""
    key = secrets.token_hex(8)
    _insert(tx, key, lane, dialog)
    return key, _with_key(key, choices)


def _with_key(key: str, choices: Sequence[Button]) -> tuple[Button, ...]:
    prefix = f"{BUTTON_PREFIX}:{key}:"
    return tuple(msgspec.structs.replace(choice, data=prefix + choice.data) for choice in choices)


def _insert(tx: Tx, key: str, lane: str, dialog: Dialog) -> None:
    tx.db.execute("INSERT INTO questions VALUES (?, ?, ?, ?, NULL)", (key, tx.now, lane, to_json(dialog)))


def _close_matching(
    tx: Tx,
    kind: type[_SomeDialog],
    matches: Callable[[_SomeDialog], bool],
    verdict: str,
    *,
    is_shown: bool = True,
) -> None:
    """Compares decoded dialogs, since one that an older version stored lacks the fields added since."""
    query = "SELECT * FROM questions WHERE verdict IS NULL AND json_extract(body, '$.type') = ?"
    for row in tx.db.execute(query, (kind.__struct_config__.tag,)).fetchall():
        if matches(dialog := msgspec.json.decode(row["body"], type=kind)):
            # Telegram lets nobody edit a message that forces a reply.
            edits = not (isinstance(dialog, InputDialog) and dialog.question)
            _close_row(tx, row, verdict, edits=edits, is_shown=is_shown)


def _close_row(tx: Tx, row: Row, verdict: str, *, edits: bool = True, is_shown: bool = True) -> None:
    tx.db.execute("UPDATE questions SET verdict = ? WHERE id = ?", (verdict, row["id"]))
    if edits:
        outbox.append(tx, row["lane"], CloseButtons(row["id"], verdict if is_shown else ""))
