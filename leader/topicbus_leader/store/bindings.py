"""Which slot and topic each workspace has, and the transitions that change that.

A binding's `revision` rises whenever its topic or its follower is replaced. A cleanup review, a dialog or a
planned action remembers the revision that it saw, and does nothing once that is out of date.
"""

from enum import StrEnum

from msgspec import Struct, field

from topicbus_leader.model.address import Place
from topicbus_leader.model.slots import slot_label
from topicbus_leader.store import followers, hosts, last_checks, leader_state, records, signals, topic_facts
from topicbus_leader.store.rows import from_row
from topicbus_shared.base.errors import Rejected
from topicbus_shared.db.sql import NO_LIMIT
from topicbus_shared.db.transaction import Reader, Tx

_SLOTS_BY_LABEL = {slot_label(slot): slot for slot in range(26 * 27)}  # A to ZZ.


class PendingCall(StrEnum):
    """What the reconciler has yet to ask Telegram to do to the topic."""

    CLOSE = "close"
    REOPEN = "reopen"


class ExitAction(StrEnum):
    """What becomes of the topic once its follower has left."""

    KEEP = "keep"
    CLOSE = "close"
    DELETE = "delete"  # A topic that the user made is only unbound.
    DELETE_CONFIRMED = "disconnect"  # The user confirmed it for this very topic, so it goes whoever made it.


class Binding(Struct, frozen=True):
    workspace_id: str
    slot: int
    revision: int
    bound_at: float = field(name="since")
    title: str  # As Telegram shows it.
    chat_id: int | None  # None while the bot has no owner.
    thread_id: int | None  # None until its topic is made.
    topic_since: float | None  # None if it has never had a topic.
    made_by_user: bool
    closed: bool
    creating: bool  # A createForumTopic call may have gone out, and its result is unknown.
    retried: bool  # A second call went out after such a result, so a duplicate topic may turn up.
    pending_call: PendingCall | None = field(name="wish")
    on_exit: ExitAction | None
    exit_due: float | None  # When `on_exit` is carried out, unless a follower returns first.

    @property
    def slot_label(self) -> str:
        return slot_label(self.slot)

    @property
    def place(self) -> Place | None:
        return Place(self.chat_id, self.thread_id) if self.chat_id and self.thread_id else None


def get(db: Reader, workspace_id: str) -> Binding | None:
    row = db.execute("SELECT * FROM bindings WHERE workspace_id = ?", (workspace_id,)).fetchone()
    return from_row(row, Binding) if row else None


def require(db: Reader, workspace_id: str) -> Binding:
    if binding := get(db, workspace_id):
        return binding
    workspace = records.workspace(db, workspace_id)
    command, where = followers.follow_command(db, workspace), hosts.on_machine(db, workspace.machine)
    how = f"Run `{command}`" if command else f"Start its follower again, as before, in {workspace.path}"
    raise Rejected(f"{workspace.name} has no slot any more. {how}{where}.")


def every(db: Reader) -> list[Binding]:
    return [from_row(row, Binding) for row in db.execute("SELECT * FROM bindings ORDER BY slot")]


def live(db: Reader, limit: int = NO_LIMIT) -> list[Binding]:
    """Reads all bindings but those of deleted workspaces, which only wait for their topics to go."""
    return _select_live(db, "TRUE", limit=limit)


def get_live(db: Reader, workspace_id: str) -> Binding | None:
    return next(iter(_select_live(db, "workspace_id = ?", workspace_id)), None)


def live_with_slot_or_name(db: Reader, word: str) -> list[Binding]:
    """Finds the one whose slot has exactly this label, or else those with exactly this name."""
    in_slot = _select_live(db, "slot = ?", _SLOTS_BY_LABEL.get(word))
    return in_slot or _select_live(db, "json_extract(body, '$.name') = ?", word)


def workspace_at(db: Reader, place: Place) -> str | None:
    """Finds the id of the workspace whose topic this is."""
    query = "SELECT workspace_id FROM bindings WHERE chat_id = ? AND thread_id = ?"
    row = db.execute(query, (place.chat_id, place.thread_id)).fetchone()
    return row[0] if row else None


def create(tx: Tx, workspace_id: str, slot: int, chat_id: int | None) -> None:
    tx.db.execute(
        "INSERT INTO bindings (workspace_id, slot, revision, since, title, chat_id) "
        "VALUES (?, ?, ?, ?, '', ?)",
        (workspace_id, slot, leader_state.next_revision(tx), tx.now, chat_id),
    )
    _wake(tx, workspace_id)


def remove(tx: Tx, workspace_id: str) -> None:
    forget_messages(tx, workspace_id)
    tx.db.execute("DELETE FROM bindings WHERE workspace_id = ?", (workspace_id,))
    last_checks.remove(tx, workspace_id)
    _wake(tx, workspace_id)


def revise(tx: Tx, workspace_id: str) -> None:
    """Raises the revision, so that nothing which was decided about the binding before now is carried out."""
    _set(tx, workspace_id, "revision = ?", leader_state.next_revision(tx))


def follower_returned(tx: Tx, binding: Binding) -> None:
    """Cancels what the last follower asked for when it left, and reopens a topic that it closed."""
    # A pending close may have been done by Telegram and not recorded yet.
    pending_call = PendingCall.REOPEN if binding.closed or binding.pending_call else None
    _set(tx, binding.workspace_id, "wish = ?", pending_call)
    cancel_exit(tx, binding.workspace_id)


def record_title(tx: Tx, workspace_id: str, title: str) -> None:
    """Records the title that the topic has, or will be made with."""
    _set(tx, workspace_id, "title = ?", title)
    tx.wake(signals.RECORDS)  # The dashboard shows it.


def begin_creating_topic(tx: Tx, workspace_id: str) -> None:
    _set(tx, workspace_id, "retried = retried | creating, creating = 1")


def topic_not_created(tx: Tx, workspace_id: str) -> None:
    _set(tx, workspace_id, "creating = 0")


def attach_topic(tx: Tx, workspace_id: str, thread_id: int, *, made_by_user: bool = False) -> None:
    _detach_topic(tx, workspace_id)
    assignments = "thread_id = ?, topic_since = ?, made_by_user = ?"
    _set(tx, workspace_id, assignments, thread_id, tx.now, made_by_user)


def rebind(tx: Tx, workspace_id: str, thread_id: int, *, made_by_user: bool, reopen: bool) -> None:
    """Attaches a topic that exists already. Any exit action was meant for the old topic, and is dropped."""
    attach_topic(tx, workspace_id, thread_id, made_by_user=made_by_user)
    # The topic's title is unknown, and an empty one makes the reconciler rename it.
    _set(tx, workspace_id, "title = '', wish = ?", PendingCall.REOPEN if reopen else None)
    finish_exit(tx, workspace_id)


def lose_topic(tx: Tx, place: Place) -> None:
    """Records that a topic is gone. Its workspace, if it has one, gets another when it next needs one."""
    if workspace_id := workspace_at(tx.db, place):
        _detach_topic(tx, workspace_id)


def move_to_chat(tx: Tx, workspace_id: str, chat_id: int) -> None:
    _detach_topic(tx, workspace_id)
    _set(tx, workspace_id, "chat_id = ?", chat_id)


def schedule_exit(tx: Tx, workspace_id: str, action: ExitAction, due: float) -> None:
    _set(tx, workspace_id, "on_exit = ?, exit_due = ?", action, due)


def cancel_exit(tx: Tx, workspace_id: str) -> None:
    """Drops the exit action, and revises the binding so that one which is already planned is dropped too."""
    finish_exit(tx, workspace_id)
    revise(tx, workspace_id)


def finish_exit(tx: Tx, workspace_id: str) -> None:
    _set(tx, workspace_id, "on_exit = NULL, exit_due = NULL")


def ask_to_close(tx: Tx, workspace_id: str) -> None:
    _set(tx, workspace_id, "wish = ?", PendingCall.CLOSE)


def finish_pending_call(tx: Tx, workspace_id: str, call: PendingCall) -> None:
    _set(tx, workspace_id, "closed = ?, wish = NULL", call is PendingCall.CLOSE)


def record_closed(tx: Tx, workspace_id: str, *, closed: bool) -> None:
    """Records that Telegram has shown the topic being closed or reopened."""
    _set(tx, workspace_id, "closed = ?", closed)


def forget_messages(tx: Tx, workspace_id: str) -> None:
    """Forgets the message by which the workspace's topic can be checked."""
    if (binding := get(tx.db, workspace_id)) and binding.place:
        topic_facts.forget_plain_message(tx, binding.place)


def _select_live(db: Reader, where: str, *values: object, limit: int = NO_LIMIT) -> list[Binding]:
    query = (
        "SELECT bindings.* FROM bindings JOIN workspaces ON id = workspace_id "
        f"WHERE {where} AND coalesce(CAST(json_extract(body, '$.deleted') AS INTEGER), 0) = 0 "
        "ORDER BY slot LIMIT ?"
    )
    return [from_row(row, Binding) for row in db.execute(query, (*values, limit))]


def _detach_topic(tx: Tx, workspace_id: str) -> None:
    forget_messages(tx, workspace_id)
    _set(tx, workspace_id, "thread_id = NULL, creating = 0, closed = 0, wish = NULL, made_by_user = 0")
    revise(tx, workspace_id)


def _set(tx: Tx, workspace_id: str, assignments: str, *values: object) -> None:
    tx.db.execute(f"UPDATE bindings SET {assignments} WHERE workspace_id = ?", (*values, workspace_id))
    _wake(tx, workspace_id)


def _wake(tx: Tx, workspace_id: str) -> None:
    tx.wake(signals.BINDINGS)
    tx.wake(signals.workspace(workspace_id))
