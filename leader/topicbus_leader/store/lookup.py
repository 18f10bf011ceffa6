"""Which project or workspace a user means."""

from topicbus_leader.model.commands import Rule
from topicbus_leader.model.state import ProjectRecord, WorkspaceRecord
from topicbus_leader.store import bindings, records
from topicbus_shared.base.errors import Rejected
from topicbus_shared.db.transaction import Reader


def find_project(db: Reader, said: str) -> ProjectRecord:
    live = [each for each in records.projects(db) if not each.deleted]
    found = [each for each in live if said in (each.id, each.root)] or [
        each for each in live if each.title.casefold() == said.casefold()
    ]
    if len(found) == 1:
        return found[0]
    if found:
        listed = ", ".join(f"{each.id} ({each.root})" for each in found)
        raise Rejected(f"Several projects match {said}. Use an id: {listed}.")
    there = ", ".join(each.title for each in live[:30]) or "none yet"
    raise Rejected(f"No project is named {said}. There are: {there}. (rule: {Rule.UNKNOWN_PROJECT})")


def find_workspace(db: Reader, said: str, *, deleted: bool = False) -> WorkspaceRecord:
    """By id, slot or name. One that has no slot any more is found by its name or its path."""
    if known := records.find_workspace(db, said):
        return known
    try:
        return records.workspace(db, bindings.resolve(db, said).workspace_id)
    except Rejected as refusal:
        every = [each for each in records.workspaces(db) if deleted or not each.deleted]
        found = [each for each in every if said in (each.name, each.path, f"{each.path}:{each.name}")]
        if len(found) == 1:
            return found[0]
        if found and not all(bindings.get(db, each.id) for each in found):
            listed = ", ".join(f"{each.path}:{each.name}" for each in found)
            raise Rejected(f"Several workspaces match. Name one of: {listed}.") from None
        raise Rejected(f"{refusal} (rule: {Rule.UNKNOWN_WORKSPACE})") from None
