"""Changing a queue from the chat. Its follower owns it, so a wish is a delivery and its result a report."""

from topicbus_leader.model.commands import EditTurn, EndTurn, MoveTurnAhead
from topicbus_leader.model.state import TurnRecord, TurnState
from topicbus_leader.store import bindings, engine, followers, outbox, records, schema
from topicbus_leader.store.outbox import Button
from topicbus_leader.turns import handoff, queue
from topicbus_protocol import capabilities
from topicbus_protocol.items import (
    ClearQueue,
    EditPrompt,
    MoveAhead,
    MovedAhead,
    PromptEdited,
    QueueCleared,
    SkipPrompt,
    StopTurn,
    TooLate,
)
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import excerpt, plural
from topicbus_shared.db.transaction import Reader, Tx
from topicbus_shared.process.birth import Liveness, liveness

WISHES: dict[str, type[StopTurn | SkipPrompt | MoveAhead]] = {
    "stop": StopTurn,
    "skip": SkipPrompt,
    "hasten": MoveAhead,
}

_LISTED = 10
_TOO_LATE = "Too late: this prompt has already {}."


def wish(tx: Tx, turn: TurnRecord, delivery: StopTurn | SkipPrompt | MoveAhead | EditPrompt) -> None:
    """Raises `Rejected` if it is already known to be too late."""
    if not turn.is_open or (turn.state is TurnState.RUNNING and not isinstance(delivery, StopTurn)):
        raise Rejected(_too_late(turn))
    _send(tx, turn.workspace_id, delivery)


def current(db: Reader, turn_id: str) -> TurnRecord | None:
    """The turn that a prompt has become, after any moves."""
    turn = records.turn(db, turn_id)
    while turn is not None and turn.state is TurnState.MOVED:
        turn = records.turn(db, handoff.successor_id(turn.id))
    return turn


def press(tx: Tx, action: str, turn_id: str) -> str | None:
    if (turn := current(tx.db, turn_id)) is None:
        return None
    wish(tx, turn, WISHES[action](turn.id))
    return "Asked."


def stop(tx: Tx, workspace_id: str) -> None:
    turns = records.open_turns(tx.db, workspace_id, limit=1)
    # With its follower online, the first prompt may have started without the leader knowing yet.
    link = followers.get(tx.db, workspace_id)
    if not turns or not (turns[0].state is TurnState.RUNNING or (link.online and not link.paused)):
        raise Rejected("Nothing is running.")
    wish(tx, turns[0], StopTurn(turns[0].id))


def clear(tx: Tx, workspace_id: str) -> None:
    if not records.workspace(tx.db, workspace_id).waiting:
        raise Rejected("Nothing is waiting.")
    _send(tx, workspace_id, ClearQueue())


def describe(db: Reader, workspace_id: str) -> tuple[str, tuple[Button, ...]]:
    """The queue, with buttons that name their prompts, so that a late tap can hit no other."""
    lines, buttons, place = [], [], 0
    for turn in records.open_turns(db, workspace_id, limit=_LISTED):
        if turn.state is TurnState.RUNNING:
            lines.append(f"▶️ {excerpt(turn.text)}")
            buttons.append(Button("Stop", f"stop:{turn.id}", "danger"))
        else:
            place += 1
            lines.append(f"{place}. {excerpt(turn.text)}")
            buttons.append(Button(f"Skip {place}", f"skip:{turn.id}"))
            if place > 1:
                buttons.append(Button(f"Move {place} ahead", f"hasten:{turn.id}", beside=True))
    if more := records.workspace(db, workspace_id).waiting - place:
        lines.append(f"… and {more:,} more")
    return "\n".join(lines) or "Nothing is running or waiting.", tuple(buttons)


def take(tx: Tx, workspace_id: str, report: PromptEdited | MovedAhead | TooLate | QueueCleared) -> None:
    if isinstance(report, QueueCleared):
        for prompt_id in report.prompt_ids:
            engine.execute(tx, EndTurn(workspace_id, prompt_id, TurnState.SKIPPED))
        if report.total is not None:
            outbox.post(tx, workspace_id, f"🧹 Dropped {plural(report.total, 'waiting prompt')}.")
        return
    turn = records.turn(tx.db, report.prompt_id)
    if turn is None or turn.workspace_id != workspace_id:
        return
    match report:
        case PromptEdited():
            engine.execute(tx, EditTurn(workspace_id, turn.id, report.text))
            told = "✏️ The agent will get the new text."
        case MovedAhead():
            engine.execute(tx, MoveTurnAhead(workspace_id, turn.id, schema.next_revision(tx)))
            told = "⏫ Moved ahead."
        case TooLate():
            told = _too_late(turn)
    outbox.post(tx, workspace_id, told, reply_to=turn.origin)


def _send(
    tx: Tx, workspace_id: str, delivery: StopTurn | SkipPrompt | MoveAhead | EditPrompt | ClearQueue
) -> None:
    bindings.require(tx.db, workspace_id)
    link = followers.get(tx.db, workspace_id)
    if link.follower is not None and not link.can(capabilities.STEERING):
        raise Rejected("This follower's queue cannot be changed from here.")
    if link.follower is None and isinstance(delivery, SkipPrompt | ClearQueue):
        _drop_unserved(tx, workspace_id, delivery)
        return
    followers.deliver(tx, workspace_id, delivery)
    followers.mark_unrecovered(tx, workspace_id)  # If its follower is dead, recovery answers in its place.
    if link.is_away and (link.follower is None or liveness(link.follower.birth) is not Liveness.DEAD):
        outbox.post(tx, workspace_id, "That will be done when this workspace is back online.")


def _drop_unserved(tx: Tx, workspace_id: str, wish: SkipPrompt | ClearQueue) -> None:
    """Before its first follower, the queue is the leader's alone."""
    dropped = []
    for prompt in queue.withdraw(tx, workspace_id):
        if isinstance(wish, ClearQueue) or prompt.id == wish.prompt_id:
            dropped.append(prompt.id)
        else:
            followers.deliver(tx, workspace_id, prompt)
    take(tx, workspace_id, QueueCleared(tuple(dropped), len(dropped)))


def _too_late(turn: TurnRecord) -> str:
    return _TOO_LATE.format({TurnState.RUNNING: "started", TurnState.MOVED: "moved"}.get(turn.state, "ended"))
