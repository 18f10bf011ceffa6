"""Handing a workspace's waiting prompts to another workspace, in queue order.

A prompt has one owner at every instant, so it moves only once its source has given it up. The leader
delivers `ReleasePrompts`, and the source's journal answers with the prompts. If that journal is out of
reach, only the prompts that never left the leader's store can move.
"""

from collections.abc import Sequence

from topicbus_leader.model.commands import EndTurn, QueueTurn
from topicbus_leader.model.state import TurnState, id_after_handoff
from topicbus_leader.model.user_message import prompt_excerpt
from topicbus_leader.render.text import Text, styled
from topicbus_leader.store import followers, handoffs, hosts, lookup, outbox, own_workspaces, records
from topicbus_leader.store.followers import FollowerRecord
from topicbus_leader.store.handoffs import HandoffRecord
from topicbus_leader.turns import pauses, queue, queue_changes
from topicbus_protocol import capabilities
from topicbus_protocol.items import Prompt, PromptsReleased, ReleasePrompts
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import plural
from topicbus_shared.config.home import Home
from topicbus_shared.db.transaction import Reader, Tx
from topicbus_shared.process.birth import Liveness

_MAX_QUOTED = 10  # Prompts quoted in the target's topic, for each report.


def begin(tx: Tx, home: Home, handoff_id: str, source_name: str, target_name: str) -> None:
    """Starts a handoff, once for each id. Raises `Rejected` unless the names are of two workspaces."""
    if handoffs.get(tx.db, handoff_id):
        return
    source, target = lookup.find_binding(tx.db, source_name), lookup.find_binding(tx.db, target_name)
    if source == target:
        raise Rejected(f"Both are {source.title}. Name another workspace to move its prompts to.")
    handoff = handoffs.add(tx, handoff_id, source.workspace_id, target.workspace_id)
    pauses.queue_held_rerun(tx, handoff.source_id)
    follower = followers.get(tx.db, handoff.source_id)
    if reason := _why_journal_cannot_release(tx.db, follower, home):
        _move(tx, handoff, [turn.prompt for turn in queue_changes.take_back_unsent(tx, handoff.source_id)])
        _finish(tx, handoff, records.workspace(tx.db, handoff.source_id).waiting, reason)
        return
    # This follows every prompt delivered so far. If the follower is dead, recovery answers in its place.
    followers.deliver(tx, handoff.source_id, ReleasePrompts(handoff_id))
    if follower.offline_announced and follower.process and follower.liveness is Liveness.ALIVE:
        text = f"The follower (pid {follower.process.birth.pid}) is silent but alive."
        outbox.post(tx, handoff.source_id, f"{text} Its prompts move once it answers or is ended.")


def apply_release(tx: Tx, workspace_id: str, released: PromptsReleased) -> None:
    """Moves exactly the prompts that the source gave up. If no handoff awaits them, they are parked."""
    handoff = handoffs.get(tx.db, released.move_id or "")
    if handoff is None or handoff.source_id != workspace_id or not handoff.is_pending:
        for prompt in released.prompts:
            queue.park_released(tx, workspace_id, prompt)
        return
    _move(tx, handoff, released.prompts)
    if released.last:
        _finish(tx, handoff, 0, "")


def abandon(tx: Tx, workspace_id: str, reason: str) -> None:
    """Ends this workspace's pending handoffs, because its journal will never answer them."""
    for handoff in handoffs.pending(tx.db):
        if handoff.source_id == workspace_id:
            _finish(
                tx, handoff, records.workspace(tx.db, workspace_id).waiting, f"{reason}. Try the move again"
            )


def _why_journal_cannot_release(db: Reader, follower: FollowerRecord, home: Home) -> str | None:
    if follower.process is None:
        return "it has never had a follower"
    advice = "Move them when it is back, or see `topicbus machine gone --help`"
    liveness = follower.liveness
    if liveness is Liveness.DEAD:
        if own_workspaces.journal(db, home, follower.workspace_id):
            return None
        return f"its journal is not here, so nobody can tell which have run. {advice}"
    if follower.is_reachable or liveness is Liveness.ALIVE:
        return None if follower.can(capabilities.HANDOFF) else "its follower cannot hand over"
    return (
        f"its follower (pid {follower.process.birth.pid}) is unverifiable: it is on another host, in another "
        f"container or another user's, so it cannot be proved dead and may still run them. {advice}"
    )


def _move(tx: Tx, handoff: HandoffRecord, prompts: Sequence[Prompt]) -> None:
    """Ends each prompt's turn in the source, and queues its successor in the target."""
    source = records.workspace(tx.db, handoff.source_id)
    moved, is_joined = [], not hosts.is_host(tx.db, source.machine)
    for prompt in prompts:
        turn = records.turn(tx.db, prompt.id)
        if is_joined:  # A joined machine is trusted to say which prompts it gave up, but not their text.
            if turn is None or turn.workspace_id != source.id:
                queue.park_released(tx, source.id, prompt)
                continue
            prompt = turn.prompt
        origin, hops = (turn.origin, turn.hops) if turn else (None, 0)
        successor = QueueTurn(
            handoff.target_id,
            id_after_handoff(prompt.id),
            prompt.text,
            origin,
            prompt.files,
            hops,
            accepted_before=True,
        )
        ending = EndTurn(source.id, prompt.id, TurnState.MOVED) if turn else None
        if queue.enqueue(tx, successor, replacing=ending).applied:
            moved.append(prompt)
    if moved:
        handoffs.count_moved(tx, handoff.id, len(moved))
        lines = [f"• {prompt_excerpt(prompt.text)}" for prompt in moved[:_MAX_QUOTED]]
        if len(moved) > _MAX_QUOTED:
            lines.append("…")
        name = lookup.shown_name_of(tx.db, source.id)
        heading = Text(f"📥 {plural(len(moved), 'prompt')} came here from {name}:\n")
        outbox.post(tx, handoff.target_id, heading + styled("blockquote", "\n".join(lines)))


def _finish(tx: Tx, handoff: HandoffRecord, kept: int, reason: str) -> None:
    moved = handoffs.require(tx.db, handoff.id).moved
    source, target = (lookup.shown_name_of(tx.db, each) for each in (handoff.source_id, handoff.target_id))
    result = f"Moved {plural(moved, 'waiting prompt')} from {source} to {target}."
    if kept:
        result += f" {source} keeps {plural(kept, 'prompt')}: {reason}."
    handoffs.finish(tx, handoff.id, kept, result)
    outbox.post(tx, handoff.source_id, result)
