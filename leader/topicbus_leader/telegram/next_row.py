"""Spends a small send budget well: which of a lane's rows goes next, and which rows can share one call."""

from typing import NamedTuple

from msgspec.structs import replace

from topicbus_leader.model.race import CARD_REF_PREFIX
from topicbus_leader.render.split import MAX_UNITS, split
from topicbus_leader.store import approval_records, outbox
from topicbus_leader.store.outbox import CloseButtons, OutboxRow, RowState, SendMessage
from topicbus_leader.telegram.send_budget import Priority
from topicbus_shared.db.transaction import Reader, Tx

_LONG_RUN = 10  # After this many answers with no break, a topic's next ones rank with edits.
_MAX_CALLS_AHEAD = 3  # A request lends its priority to no more than this many.
_MAX_POSTS_READ = 100  # This choice is made again for each new row, so it must not read a whole backlog.


class NextRow(NamedTuple):
    row: OutboxRow
    priority: Priority

    @property
    def is_answer(self) -> bool:
        """Whether it counts towards a run of messages, which an edit or an agent's post ends."""
        return isinstance(self.row.outgoing, SendMessage) and not self.row.outgoing.is_agent_post


def choose(db: Reader, lane: str, answers_in_a_row: int) -> NextRow | None:
    """Picks the first message, with the priority of the most urgent one that it holds up.

    A request or an answer passes most edits before it, since their order does not show in the chat.
    """
    edits: list[OutboxRow] = []
    first: OutboxRow | None = None
    has_answer, posts, calls_ahead = False, 0, 0.0
    requests = {approval.id for approval in approval_records.open_in(db, lane)}
    for row in outbox.rows(db, lane):
        if isinstance(message := row.outgoing, CloseButtons):
            edits += [row] if first is None else []
            continue
        first = first or next((edit for edit in edits if _must_precede(edit, message)), row)
        if message.ref in requests and calls_ahead <= _MAX_CALLS_AHEAD:
            return NextRow(first, Priority.REQUEST)
        posts += message.is_agent_post
        has_answer = has_answer or not message.is_agent_post or posts >= _MAX_POSTS_READ  # One may be behind.
        calls_ahead += len(message.text.text) / MAX_UNITS if _joinable(row) else 1
        if has_answer and (not requests or calls_ahead > _MAX_CALLS_AHEAD or posts >= _MAX_POSTS_READ):
            break
    if first is None:
        return NextRow(edits[0], Priority.EDIT) if edits else None
    if has_answer and answers_in_a_row < _LONG_RUN:
        return NextRow(first, Priority.ANSWER)
    if edits or has_answer:
        return NextRow(edits[0] if edits else first, Priority.EDIT)
    return NextRow(first, Priority.POST)


def is_superseded(db: Reader, edit: OutboxRow) -> bool:
    """Checks whether a later row edits the same message, which makes this edit needless."""
    later = (row.outgoing for row in outbox.rows(db, edit.lane, edit.id))
    return isinstance(next((each for each in later if each.ref == edit.outgoing.ref), None), CloseButtons)


def join_posts(tx: Tx, row: OutboxRow) -> OutboxRow:
    """Adds to an agent's post the ones that wait right behind it, as many as fit in one message."""
    if (message := _joinable(row)) is None:
        return row
    for later in outbox.rows(tx.db, row.lane, row.id):
        if isinstance(later.outgoing, CloseButtons):
            continue
        if (post := _joinable(later)) is None or len(split(text := message.text + "\n\n" + post.text)) > 1:
            break
        message = replace(message, text=text)
        outbox.remove(tx, later)
    outbox.save(tx, row := replace(row, outgoing=message))
    return row


def _must_precede(edit: OutboxRow, message: SendMessage) -> bool:
    """An edit goes to the last message with its `ref`, so it must be made before the next one is sent.

    And a race's messages send the user to its card, which must by then have the results and their buttons.
    """
    ref = edit.outgoing.ref or ""
    return ref == message.ref or ref.startswith(CARD_REF_PREFIX)


def _joinable(row: OutboxRow) -> SendMessage | None:
    """A row that may have arrived is sent again as it was, so that its repeat mark is true of all of it."""
    message = row.outgoing
    if isinstance(message, SendMessage) and message.is_agent_post and message.upload is None:
        return message if row.state is RowState.PENDING else None
    return None
