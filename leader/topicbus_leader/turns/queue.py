"""Putting prompts into a workspace's queue, and ending their turns.

The follower's journal owns the queue. The leader's turn records mirror it: they change when a report says
that the journal has, or when no journal can have seen the prompt.
"""

from collections.abc import Sequence

from topicbus_leader.model.commands import EndTurn, QueueTurn, Rule, StartTurn
from topicbus_leader.model.state import TurnRecord, TurnState, WorkspaceRecord
from topicbus_leader.store import bindings, engine, fences, followers, hosts, parked, races, records
from topicbus_leader.store.engine import Receipt
from topicbus_leader.turns import approvals
from topicbus_protocol import capabilities
from topicbus_protocol.items import SELF_STARTED_TEXT, Configure, Prompt, is_self_started
from topicbus_shared.base.ids import machine_scoped_id
from topicbus_shared.db.transaction import Reader, Tx


def enqueue(tx: Tx, *commands: QueueTurn, replacing: EndTurn | None = None) -> Receipt:
    """Records new turns and delivers their prompts, all or none. `replacing` ends a turn in the same step."""
    prompts: dict[str, list[Prompt]] = {}
    for command in commands:
        prompts.setdefault(command.workspace_id, []).append(
            Prompt(command.turn_id, command.text, command.files)
        )
    for workspace_id in prompts:
        bindings.require(tx.db, workspace_id)
    receipt = engine.execute(tx, *([replacing] if replacing else []), *commands)
    if receipt.refusal and receipt.refusal.rule is Rule.TURN_EXISTS:
        return Receipt(repeated=True)  # A turn serves as its own receipt, which saves a row for each prompt.
    if receipt.applied:
        for fence in fences.active(tx.db):  # One query, however many workspaces there are.
            if fence.workspace_id in prompts:
                fences.release(tx, fence, "a prompt arrived")
        for workspace_id, deliveries in prompts.items():
            followers.deliver(tx, workspace_id, *deliveries)
    return receipt


def start_turn(tx: Tx, workspace_id: str, turn_id: str, joins: str) -> Receipt:
    """Records that a turn has started. One that the agent started by itself has no record until now."""
    if is_self_started(turn_id):
        engine.execute(tx, QueueTurn(workspace_id, turn_id, SELF_STARTED_TEXT, accepted_before=True))
    return engine.execute(tx, StartTurn(workspace_id, turn_id, joins))


def end_turn(tx: Tx, command: EndTurn) -> Receipt:
    """Ends a turn, and expires the approvals that belong to it. Those of any other turn stay open."""
    receipt = engine.execute(tx, command)
    # Even if that was refused: after a restore, an approval can belong to a turn that is unknown or parked.
    approvals.expire_for_turn(tx, command.workspace_id, command.turn_id)
    return receipt


def sync_configuration(tx: Tx, workspace_id: str, *, force: bool = False) -> None:
    """Tells the follower whether its queue is paused and which model is the default, if it does not know."""
    workspace, follower = records.workspace(tx.db, workspace_id), followers.get(tx.db, workspace_id)
    wanted = Configure(
        workspace.archived or workspace.deleted or workspace.pause is not None,
        _default_model(tx.db, workspace),
        workspace.archived,
    )
    if follower.can(capabilities.LIFECYCLE) and (
        force or wanted != Configure(follower.paused, follower.model, workspace.archived)
    ):
        followers.deliver(tx, workspace_id, wanted)
        followers.mark_configured(tx, workspace_id, wanted)


def park(tx: Tx, turn: TurnRecord, reason: str) -> None:
    """Ends an open turn that may or may not have run. The operator decides whether to retry it."""
    if end_turn(tx, EndTurn(turn.workspace_id, turn.id, TurnState.PARKED, detail=reason)).applied:
        parked.park(tx, parked.ParkedKind.PROMPT, turn.workspace_id, reason, turn.text, turn.id.encode())


def open_turns_except(db: Reader, workspace_id: str, excluded: Sequence[TurnRecord]) -> list[TurnRecord]:
    excluded_ids = {turn.id for turn in excluded}
    return [turn for turn in records.open_turns(db, workspace_id) if turn.id not in excluded_ids]


def park_all_except(tx: Tx, workspace_id: str, kept: Sequence[TurnRecord], reason: str) -> int:
    """Parks every open turn except those in `kept`. Returns how many it parked."""
    turns = open_turns_except(tx.db, workspace_id, kept)
    for turn in turns:
        park(tx, turn, reason)
    return len(turns)


def park_waiting(tx: Tx, workspace_id: str, reason: str) -> int:
    """Parks every waiting prompt, and forbids any journal to run it. Returns how many there were."""
    waiting = [turn for turn in records.open_turns(tx.db, workspace_id) if turn.state is TurnState.WAITING]
    for turn in waiting:
        park(tx, turn, reason)
    followers.void_all(tx, workspace_id)
    return len(waiting)


def park_released(tx: Tx, workspace_id: str, prompt: Prompt) -> None:
    """Parks a prompt that a journal gave up unasked. It may be one that this store has never heard of."""
    machine = records.workspace(tx.db, workspace_id).machine
    if not hosts.is_host(tx.db, machine) and records.turn(tx.db, prompt.id) is None:
        # A joined machine must not claim the id of a future prompt, or name a file that is not its own.
        prompt = Prompt(machine_scoped_id(machine, prompt.id), prompt.text)
    engine.execute(
        tx, QueueTurn(workspace_id, prompt.id, prompt.text, files=prompt.files, accepted_before=True)
    )
    if turn := records.own_turn(tx.db, workspace_id, prompt.id):
        park(tx, turn, "a store was wiped or restored, so it may have run already")


def _default_model(db: Reader, workspace: WorkspaceRecord) -> str:
    """Finds the project's model. It is meant for one agent, so a race's other agents do not get it."""
    project = records.project(db, workspace.project_id)
    if not project.model or (found := races.entered_by(db, workspace.id)) is None:
        return project.model
    race, entrant = found
    first = followers.get(db, race.workspace_id).process
    return project.model if entrant.agent == (project.agent or (first and first.agent)) else ""
