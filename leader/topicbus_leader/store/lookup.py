"""Finding what a user means: a project or a workspace by its name, or a prompt by its first turn."""

from collections.abc import Iterable

from topicbus_leader.model.commands import Rule
from topicbus_leader.model.state import ProjectRecord, TurnRecord, WorkspaceRecord
from topicbus_leader.store import bindings, bot_state, hosts, records
from topicbus_leader.store.bindings import Binding
from topicbus_shared.base.errors import Rejected
from topicbus_shared.db.transaction import Reader

_MAX_LISTED = 30


def current_turn(db: Reader, turn_id: str) -> TurnRecord | None:
    """Follows a prompt through its handoffs and retries, to the turn that stands for it now."""
    turn = records.turn(db, turn_id)
    while turn and turn.successor_id and (successor := records.turn(db, turn.successor_id)):
        turn = successor
    return turn


def find_project(db: Reader, query: str, machine: str | None = None) -> ProjectRecord:
    """Finds a project by its id or root, or else by its title. A root on `machine` comes first."""
    live = [project for project in records.projects(db) if not project.deleted]
    if own := [project for project in live if (project.machine, project.root) == (machine, query)]:
        return own[0]
    matches = [project for project in live if query in (project.id, project.root)] or [
        project for project in live if project.title.casefold() == query.casefold()
    ]
    if len(matches) == 1:
        return matches[0]
    if matches:
        listed = ", ".join(f"{each.id} ({each.root}{hosts.on_machine(db, each.machine)})" for each in matches)
        raise Rejected(f"Several projects match {query}. Use an id: {listed}.")
    listed = ", ".join(project.title for project in live[:_MAX_LISTED]) or "none yet"
    raise Rejected(f"No project is named {query}. There are: {listed}. (rule: {Rule.UNKNOWN_PROJECT})")


def find_binding(db: Reader, query: str) -> Binding:
    """Finds a workspace that has a slot, by its slot, name or title."""
    matches = bindings_named(db, query)
    if len(matches) > 1:
        raise Rejected(f"Several workspaces are named {query}. Use a slot: {_list(db, matches)}.")
    if not matches:
        known = _list(db, bindings.live(db)) or "none yet"
        raise Rejected(f"No workspace is named {query}. There are: {known}.")
    return matches[0]


def bindings_named(db: Reader, query: str) -> list[Binding]:
    """Lists the best matches for a slot, name or title. An exact match beats another case."""
    if exact := bindings.live_with_slot_or_name(db, query):
        return exact
    live = bindings.live(db)
    named = [(binding, records.name_of(db, binding.workspace_id)) for binding in live]
    folded = query.casefold()
    for matches in (
        [binding for binding in live if binding.title == query],
        [binding for binding, name in named if folded in (name.casefold(), binding.title.casefold())],
        [binding for binding in live if binding.slot_label == query.upper()],
        [binding for binding in live if shown_name(db, binding).casefold() == folded],
    ):
        if matches:
            return matches
    return []


def shown_name(db: Reader, binding: Binding) -> str:
    """Finds what the chat calls a workspace: its topic's title, unless that is only its slot."""
    workspace = records.workspace(db, binding.workspace_id)
    title = workspace.title or binding.title  # A new title counts from before the topic is renamed.
    return title if title not in ("", binding.slot_label) and bot_state.has_topics(db) else workspace.name


def shown_name_of(db: Reader, workspace_id: str) -> str:
    """Does the same for a workspace that may have lost its slot."""
    binding = bindings.get(db, workspace_id)
    return shown_name(db, binding) if binding else records.workspace(db, workspace_id).shown_name


def find_workspace(db: Reader, query: str, *, include_deleted: bool = False) -> WorkspaceRecord:
    """Finds a workspace by its id, slot or name. One that has lost its slot is found by its name or path."""
    if by_id := records.workspace_or_none(db, query):
        return by_id
    try:
        return records.workspace(db, find_binding(db, query).workspace_id)
    except Rejected as refusal:
        matches = [
            workspace
            for workspace in records.workspaces(db)
            if include_deleted or not workspace.deleted
            if query in (workspace.name, workspace.path, f"{workspace.path}:{workspace.name}")
        ]
        if len(matches) == 1:
            return matches[0]
        if not all(bindings.get(db, workspace.id) for workspace in matches):
            listed = ", ".join(f"{workspace.path}:{workspace.name}" for workspace in matches)
            raise Rejected(f"Several workspaces match. Name one of: {listed}.") from None
        raise Rejected(f"{refusal} (rule: {Rule.UNKNOWN_WORKSPACE})") from None


def _list(db: Reader, listed: Iterable[Binding]) -> str:
    labels = [f"{binding.slot_label} {shown_name(db, binding)}" for binding in listed]
    return ", ".join(labels[:_MAX_LISTED])
