"""Putting prompts into a workspace's queue, and taking them out of it unrun."""

from topicbus_leader.model.commands import EditTurn, EndTurn, QueueTurn, Rule
from topicbus_leader.model.state import TurnRecord, TurnState
from topicbus_leader.store import bindings, engine, fences, followers, outbox, parked, records
from topicbus_leader.store.engine import Receipt
from topicbus_protocol import capabilities
from topicbus_protocol.items import ClearQueue, Configure, EditPrompt, MoveAhead, Prompt, SkipPrompt, StopTurn
from topicbus_shared.base.ids import digest, machine_scoped_id
from topicbus_shared.base.text import plural
from topicbus_shared.db.transaction import Tx


def enqueue(tx: Tx, *requests: QueueTurn, ending: EndTurn | None = None) -> Receipt:
    """Records turns and their deliveries, all or none. They replace the turn in `ending`."""
    prompts: dict[str, list[Prompt]] = {}
    for each in requests:
        prompts.setdefault(each.workspace_id, []).append(Prompt(each.turn_id, each.text, each.files))
    for workspace_id in prompts:
        bindings.require(tx.db, workspace_id)
    receipt = engine.execute(tx, *([ending] if ending else []), *requests)
    if receipt.refusal and receipt.refusal.rule is Rule.TURN_EXISTS:
        return Receipt(repeated=True)  # A turn is its own receipt, which saves a row for each prompt.
    if receipt.applied:
        for fence in fences.active(tx.db):  # One query, however many workspaces.
            if fence.workspace_id in prompts:
                fences.withdraw(tx, fence, "a prompt arrived")
        for workspace_id, deliveries in prompts.items():
            followers.deliver(tx, workspace_id, *deliveries)
    return receipt


def configure(tx: Tx, workspace_id: str, *, afresh: bool = False) -> None:
    """Tells the follower whether to run its queue, and with which model, unless it has been told already."""
    space, link = records.workspace(tx.db, workspace_id), followers.get(tx.db, workspace_id)
    wanted = Configure(space.archived or space.deleted, records.project(tx.db, space.project_id).model)
    if link.can(capabilities.LIFECYCLE) and (
        afresh or (wanted.paused, wanted.model) != (link.paused, link.model)
    ):
        followers.deliver(tx, workspace_id, wanted)
        followers.mark_configured(tx, workspace_id, wanted)


def again(turn: TurnRecord, text: str) -> QueueTurn:
    """The request to run an ended turn once more. It always has the same id, so only the first counts."""
    return QueueTurn(
        turn.workspace_id, digest(turn.id, "again"), text, turn.origin, turn.files, inherited=True
    )


def park(tx: Tx, turn: TurnRecord, reason: str) -> None:
    """Ends an open turn that may or may not have run, and leaves the choice to the operator."""
    if engine.execute(tx, EndTurn(turn.workspace_id, turn.id, TurnState.PARKED, detail=reason)).applied:
        parked.park(tx, parked.ParkedKind.PROMPT, turn.workspace_id, reason, turn.text, turn.id.encode())


def park_waiting(tx: Tx, workspace_id: str, reason: str) -> int:
    """Returns how many. Whatever journal holds them gives them up unrun."""
    turns = [turn for turn in records.open_turns(tx.db, workspace_id) if turn.state is TurnState.WAITING]
    for turn in turns:
        park(tx, turn, reason)
    followers.void_all(tx, workspace_id)
    return len(turns)


def park_released(tx: Tx, workspace_id: str, prompt: Prompt) -> None:
    """Parks a prompt that a journal gave up unasked, also one that this store has never heard of."""
    machine = records.workspace(tx.db, workspace_id).machine
    if machine and records.turn(tx.db, prompt.id) is None:
        # Or another machine could take the id of a prompt to come, or name a file that is not its own.
        prompt = Prompt(machine_scoped_id(machine, prompt.id), prompt.text)
    engine.execute(tx, QueueTurn(workspace_id, prompt.id, prompt.text, files=prompt.files, inherited=True))
    turn = records.turn(tx.db, prompt.id)
    if turn is not None and turn.workspace_id == workspace_id:
        park(tx, turn, "a store was wiped or restored, so it may have run already")


def withdraw(tx: Tx, workspace_id: str) -> list[Prompt]:
    """Takes back the prompts that no journal can have seen, with what the user has asked of them since."""
    prompts: dict[str, Prompt] = {}
    dropped: list[str] = []
    for delivery in followers.withdraw_unexposed(tx, workspace_id):
        match delivery:
            case Prompt():
                prompts[delivery.id] = delivery
            case EditPrompt(prompt_id, text) if prompt_id in prompts:
                engine.execute(tx, EditTurn(workspace_id, prompt_id, text))
                prompts[prompt_id] = Prompt(prompt_id, text, prompts[prompt_id].files)
            case MoveAhead(prompt_id) if prompt_id in prompts:
                prompts = {prompt_id: prompts[prompt_id]} | prompts
            case SkipPrompt(prompt_id) | StopTurn(prompt_id) if prompt_id in prompts:
                dropped.append(prompts.pop(prompt_id).id)
            case _:
                if isinstance(delivery, ClearQueue):
                    dropped, prompts = [*dropped, *prompts], {}
                followers.deliver(tx, workspace_id, delivery)
    for prompt_id in dropped:
        engine.execute(tx, EndTurn(workspace_id, prompt_id, TurnState.SKIPPED))
    if dropped:
        outbox.post(tx, workspace_id, f"🧹 Dropped {plural(len(dropped), 'waiting prompt')}, as you asked.")
    return list(prompts.values())
