"""Applies the rules: a command, the state and the time give events, or a refusal that names its rule."""

from collections.abc import Sequence

from topicbus_leader.model import project_rules, turn_rules, workspace_rules
from topicbus_leader.model.commands import (
    Command,
    CreateProject,
    CreateWorkspace,
    Decision,
    DeleteProject,
    DeleteWorkspace,
    ProjectCommand,
    Refusal,
    TurnCommand,
)
from topicbus_leader.model.events import ModelEvent
from topicbus_leader.model.projector import apply_event
from topicbus_leader.model.state import ModelState


def decide(state: ModelState, command: Command, now: float) -> Decision:
    if isinstance(command, TurnCommand):
        return turn_rules.decide(state, command, now)
    if steps := _expand(state, command):
        decided = decide_all(state, steps, now)
        return decided if isinstance(decided, Refusal) else decided[0]
    if isinstance(command, ProjectCommand):
        return project_rules.decide(state, command)
    return workspace_rules.decide(state, command, now)


def decide_all(
    state: ModelState, commands: Sequence[Command], now: float
) -> tuple[list[ModelEvent], ModelState] | Refusal:
    """Decides each command on the state that those before it would leave. One refusal refuses them all."""
    events: list[ModelEvent] = []
    for command in commands:
        decision = decide(state, command, now)
        if isinstance(decision, Refusal):
            return decision
        for event in decision:
            state = apply_event(state, event)
        events += decision
    return events, state


def _expand(state: ModelState, command: Command) -> list[Command]:
    """Lists the steps of a compound command. A simple command has none."""
    if isinstance(command, DeleteProject) and command.force:
        members = project_rules.members(state, command.project_id)
        return [*(DeleteWorkspace(member.id) for member in members), DeleteProject(command.project_id)]
    if isinstance(command, CreateWorkspace) and not project_rules.rooted_at(
        state, command.machine, command.root
    ):
        return [CreateProject(command.new_project_id, command.root, machine=command.machine), command]
    return []
