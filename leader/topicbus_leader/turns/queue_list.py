"""The reply to /queue, which is edited once a tap on one of its buttons has taken effect.

The follower owns the queue, so the effect comes later, with a report. A list is followed from a tap until
a moment after that, and not for longer, since each edit spends the chat's send budget.
"""

from msgspec.structs import replace

from topicbus_leader.model.address import Origin
from topicbus_leader.model.state import TurnState
from topicbus_leader.model.user_message import prompt_excerpt
from topicbus_leader.render.text import Text
from topicbus_leader.store import followers, outbox, queue_lists, records
from topicbus_leader.store.outbox import Button, CloseButtons
from topicbus_leader.store.queue_lists import QueueList
from topicbus_leader.turns import pauses, retry
from topicbus_protocol import capabilities, queue_order
from topicbus_shared.base.ids import digest
from topicbus_shared.db.transaction import Reader, Tx

STOP, SKIP, MOVE_AHEAD, SEND_NOW = "stop", "skip", "hasten", "now"
KEY_SEPARATOR = "@"  # In a button's data, the key of its list follows this.

_MAX_LISTED = 10
_FOLLOW_S = 5.0  # Long enough to show the turn that starts after a stop or a resume.


def post(tx: Tx, origin: Origin, workspace_id: str) -> None:
    key = digest(origin.place.chat_id, origin.message_id)[:8]
    text, buttons = _describe(tx.db, workspace_id, key, tx.now)
    listed = QueueList(workspace_id, key, outbox.lane_of(origin.place), digest(text, buttons, ""))
    if buttons:
        queue_lists.save(tx, listed)
    ref = listed.ref if buttons else None
    outbox.post_to_place(tx, origin.place, text, reply_to=origin, buttons=buttons, ref=ref)


def follow(tx: Tx, key: str, turn_id: str, *, was_asked: bool) -> None:
    """Follows a list after a tap. Even a refused tap updates it, since the list was out of date."""
    turn = records.turn(tx.db, turn_id)
    if turn is None or (listed := queue_lists.get(tx.db, turn.workspace_id, key)) is None:
        return
    listed = replace(listed, remark="")
    if was_asked and turn.is_open:
        queue_lists.save(tx, replace(listed, awaited=listed.awaited | {turn.id: _standing(tx.db, turn.id)}))
    else:
        _update(tx, replace(listed, follow_until=tx.now + _FOLLOW_S))


def update_followed(tx: Tx, workspace_id: str) -> None:
    """Edits the lists that are followed. Call it once the follower's reports have been applied."""
    for listed in queue_lists.followed(tx.db, workspace_id):
        awaited = {
            turn_id: was for turn_id, was in listed.awaited.items() if _standing(tx.db, turn_id) == was
        }
        if awaited != listed.awaited:
            _update(tx, replace(listed, awaited=awaited, follow_until=tx.now + _FOLLOW_S))
        elif tx.now < listed.follow_until:
            _update(tx, listed)
        elif not awaited:
            queue_lists.save(tx, listed)  # This ends the following.


def _standing(db: Reader, turn_id: str) -> str:
    """Sums up what a button can change about a turn."""
    turn = records.turn(db, turn_id)
    return digest(turn.state, turn.moved_at) if turn and turn.is_open else ""


def _update(tx: Tx, listed: QueueList) -> None:
    text, buttons = _describe(tx.db, listed.workspace_id, listed.key, tx.now)
    if (shown := digest(text, buttons, listed.remark)) != listed.shown:
        outbox.append(tx, listed.lane, CloseButtons(listed.ref, listed.remark, buttons, text))
    queue_lists.save(tx, replace(listed, shown=shown))


def _describe(db: Reader, workspace_id: str, key: str, now: float) -> tuple[Text, tuple[Button, ...]]:
    lines: list[str] = []
    buttons: list[Button] = []
    changes: list[Button] = []  # The buttons that need the follower.
    position, rank_before = 0, None
    workspace = records.workspace(db, workspace_id)
    if workspace.pause:
        lines.append(f"⏸ {workspace.shown_name} is {workspace.pause.describe(now)}.")
        buttons += pauses.resume_button(workspace)
    if rerun := retry.held_rerun(db, workspace_id):
        lines.append(f"🔁 {prompt_excerpt(rerun.text)}")
        buttons.append(Button("Skip 🔁", f"{SKIP}:{rerun.id}"))
    for turn in records.open_turns(db, workspace_id, limit=_MAX_LISTED):
        if turn.joins:
            lines.append(f"↪️ {prompt_excerpt(turn.text)}")
            continue
        if turn.state is TurnState.RUNNING:
            lines.append(f"▶️ {prompt_excerpt(turn.text)}")
            changes.append(Button("Stop", f"{STOP}:{turn.id}", "danger"))
            continue
        position += 1
        lines.append(f"{position}. {prompt_excerpt(turn.text)}")
        changes.append(Button(f"Skip {position}", f"{SKIP}:{turn.id}"))
        if queue_order.would_move(turn.rank, rank_before):
            changes.append(Button(f"Move {position} ahead", f"{MOVE_AHEAD}:{turn.id}", beside=True))
        if workspace.running:
            changes.append(Button(f"Send {position} now", f"{SEND_NOW}:{turn.id}", beside=True))
        rank_before = turn.rank
    if unlisted := workspace.waiting - position:
        lines.append(f"… and {unlisted:,} more")
    if not followers.get(db, workspace_id).lacks(capabilities.QUEUE_CHANGES):
        buttons += changes
    text = Text("\n".join(lines) or "Nothing is running or waiting.")
    return text, tuple(replace(button, data=f"{button.data}{KEY_SEPARATOR}{key}") for button in buttons)
