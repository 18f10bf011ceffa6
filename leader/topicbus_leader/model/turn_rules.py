"""The rules for turns and their approvals.

A new prompt, an approval or a failure needs the user's attention, so it ends a workspace's snooze.
A scheduled prompt does not.
"""

from typing import assert_never

from topicbus_leader.model import commands, events
from topicbus_leader.model.commands import Decision, Refusal, Rule
from topicbus_leader.model.schedule import parse_occurrence_id
from topicbus_leader.model.state import ApprovalState, ModelState, TurnRecord, TurnState, WorkspaceRecord
from topicbus_leader.model.workspace_rules import UNKNOWN_WORKSPACE, unsettle, wake
from topicbus_protocol.items import is_self_started

MAX_WAITING = 100_000
_PROOFS_OF_A_RUN = (TurnState.ANSWERED, TurnState.FAILED, TurnState.STOPPED)
_FAILURES = (TurnState.FAILED, TurnState.INTERRUPTED)


def decide(state: ModelState, command: commands.TurnCommand, now: float) -> Decision:
    if (workspace := state.workspaces.get(command.workspace_id)) is None:
        return UNKNOWN_WORKSPACE
    turn, ids = state.turns.get(command.turn_id), (workspace.id, command.turn_id)
    match command:
        case commands.QueueTurn():
            return _queue(workspace, turn, command, now)
        case commands.StartTurn():
            return _check_waiting(workspace, turn) or [
                events.TurnStarted(*ids, command.joins),
                *unsettle(workspace),
            ]
        case commands.EditTurn():
            return _check_waiting(workspace, turn) or [events.TurnEdited(*ids, command.text)]
        case commands.MoveTurnAhead():
            return _check_waiting(workspace, turn) or [events.TurnMovedAhead(*ids, command.moved_at)]
        case commands.EndTurn():
            return _end(workspace, turn, command)
        case commands.OpenApproval():
            # The turn is not checked: a restored store may not know it, but its agent still waits.
            if command.approval_id in state.approvals:
                return []
            opened = events.ApprovalOpened(*ids, command.approval_id, command.asked, command.unasked)
            return [opened] if command.unasked else [opened, *unsettle(workspace), *wake(workspace)]
        case commands.CloseApproval():
            approval = state.approvals.get(command.approval_id)
            if approval is None or approval.state is not ApprovalState.OPEN:
                return []
            return [
                events.ApprovalClosed(*ids, approval.id, command.verdict, command.expired, command.unasked)
            ]
        case _:
            assert_never(command)


def _queue(
    workspace: WorkspaceRecord, known: TurnRecord | None, command: commands.QueueTurn, now: float
) -> Decision:
    if known is not None:
        return Refusal(Rule.TURN_EXISTS, "This prompt was already taken.")
    if workspace.deleted and not command.accepted_before:
        return Refusal(
            Rule.UNKNOWN_WORKSPACE, f"{workspace.shown_name} was deleted, so this prompt was not taken."
        )
    if workspace.waiting >= MAX_WAITING and not command.accepted_before:
        text = f"{MAX_WAITING:,} prompts already wait here, so this one was not taken. Send it again later."
        return Refusal(Rule.QUEUE_FULL, text)
    prompt = (command.text, command.origin, command.files, command.hops)
    return [
        events.TurnQueued(workspace.id, command.turn_id, *prompt, now),
        *unsettle(workspace),
        *(
            []
            if is_self_started(command.turn_id) or parse_occurrence_id(command.turn_id)
            else wake(workspace)
        ),
    ]


def _end(workspace: WorkspaceRecord, turn: TurnRecord | None, command: commands.EndTurn) -> Decision:
    refusal = _check_open(workspace, turn)
    if refusal and refusal.rule is Rule.TURN_ENDED and turn is not None:
        # A turn is parked when nobody knows whether it ran. A late report can show that it did.
        ran_after_all = turn.state is TurnState.PARKED and command.state in _PROOFS_OF_A_RUN
        refusal = None if ran_after_all else refusal
    ended = events.TurnEnded(
        workspace.id, command.turn_id, command.state, command.answer, command.detail, command.facts
    )
    return refusal or [ended, *(wake(workspace) if command.state in _FAILURES else [])]


def _check_open(workspace: WorkspaceRecord, turn: TurnRecord | None) -> Refusal | None:
    if turn is None:
        return Refusal(Rule.UNKNOWN_TURN, "There is no such turn.")
    if turn.workspace_id != workspace.id:  # A follower acts only in its own topic.
        return Refusal(Rule.FOREIGN_TURN, "This turn belongs to another workspace.")
    if not turn.is_open:
        return Refusal(Rule.TURN_ENDED, f"This turn has already ended as {turn.state}.")
    return None


def _check_waiting(workspace: WorkspaceRecord, turn: TurnRecord | None) -> Refusal | None:
    if refusal := _check_open(workspace, turn):
        return refusal
    if turn is not None and turn.state is TurnState.RUNNING:
        return Refusal(Rule.TURN_STARTED, "This turn has already started.")
    return None
