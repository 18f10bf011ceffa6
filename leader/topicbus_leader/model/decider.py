"""The rules: a command, the state and the time give events, or a named refusal. Pure."""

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
from topicbus_leader.model.projector import project
from topicbus_leader.model.state import ModelState


def decide(state: ModelState, command: Command, now: float) -> Decision:
    if isinstance(command, TurnCommand):
        return turn_rules.decide(state, command, now)
    if steps := _steps(state, command):
        decided = decide_all(state, steps, now)
        return decided if isinstance(decided, Refusal) else decided[0]
    if isinstance(command, ProjectCommand):
        return project_rules.decide(state, command)
    return workspace_rules.decide(state, command, now)


def decide_all(
    state: ModelState, commands: Sequence[Command], now: float
) -> tuple[list[ModelEvent], ModelState] | Refusal:
    """Decides each step against what the steps before it would do. One refusal refuses them all."""
    events: list[ModelEvent] = []
    for command in commands:
        decision = decide(state, command, now)
        if isinstance(decision, Refusal):
            return decision
        for event in decision:
            state = project(state, event)
        events += decision
    return events, state


def _steps(state: ModelState, command: Command) -> list[Command]:
    """What a compound command stands for. Nothing, if it is a simple one."""
    match command:
        case DeleteProject(project_id, force=True):
            members = project_rules.members(state, project_id)
            return [*(DeleteWorkspace(each.id) for each in members), DeleteProject(project_id)]
        case CreateWorkspace() if project_rules.rooted_at(state, command.machine, command.root) is None:
            return [CreateProject(command.new_project_id, command.root, machine=command.machine), command]
    return []
