"""Putting prompts into a workspace's queue, and taking them out of it unrun."""

from topicbus_leader import parked
from topicbus_leader.bus import links
from topicbus_leader.orchestration import engine, records
from topicbus_leader.orchestration.commands import EndTurn, RequestTurn
from topicbus_leader.orchestration.engine import Receipt
from topicbus_leader.orchestration.state import Turn, TurnState
from topicbus_leader.workspaces import bindings, fences
from topicbus_protocol.items import Prompt
from topicbus_shared.database import Tx


def enqueue(tx: Tx, request: RequestTurn, *, ending: EndTurn | None = None) -> Receipt:
    """Records the turn and its delivery, once per turn id. `ending` is the turn that it replaces."""
    bindings.require(tx.db, request.workspace_id)
    fences.withdraw(tx, fences.over_workspace(tx.db, request.workspace_id), "a prompt arrived")
    steps = (ending, request) if ending else (request,)
    receipt = engine.execute(tx, *steps, command_id=request.turn_id)
    if receipt.applied:
        links.deliver(tx, request.workspace_id, Prompt(request.turn_id, request.text))
    return receipt


def park(tx: Tx, turn: Turn, reason: str) -> None:
    """Ends an open turn that may or may not have run, and leaves the choice to the operator."""
    if engine.execute(tx, EndTurn(turn.workspace_id, turn.id, TurnState.PARKED, detail=reason)).applied:
        parked.park(tx, parked.Kind.PROMPT, turn.workspace_id, reason, turn.text, turn.id.encode())


def park_released(tx: Tx, workspace_id: str, prompt: Prompt) -> None:
    """Parks a prompt that a journal gave up unasked, also one that this store has never heard of."""
    engine.execute(tx, RequestTurn(workspace_id, prompt.id, prompt.text, inherited=True))
    turn = records.turn(tx.db, prompt.id)
    if turn is not None and turn.workspace_id == workspace_id:
        park(tx, turn, "a store was wiped or restored, so it may have run already")
