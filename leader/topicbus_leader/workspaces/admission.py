"""Admission: giving a workspace its records, its slot, and a greeting that makes its topic."""

from collections.abc import Sequence

import msgspec

from topicbus_leader.model.commands import CreateWorkspace
from topicbus_leader.model.project_rules import root_for
from topicbus_leader.model.slots import lowest_free
from topicbus_leader.model.titles import TitleSource, titles
from topicbus_leader.render.text import Text, styled
from topicbus_leader.store import (
    bindings,
    bot_state,
    engine,
    fences,
    followers,
    hosts,
    leader_state,
    lookup,
    outbox,
    records,
)
from topicbus_leader.store.bindings import Binding
from topicbus_leader.store.followers import Departure
from topicbus_leader.turns import budget, queue
from topicbus_leader.workspaces import assigned
from topicbus_protocol.messages import Register
from topicbus_shared.base.ids import digest
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.transaction import Reader, Tx


def admit(tx: Tx, settings: Settings, workspace_id: str, request: Register, machine: str) -> bool:
    """Admits a registering follower. Returns False, and changes nothing, if no slot is free for it."""
    assigned.require_assignment(tx.db, workspace_id, request)
    needs_slot = bindings.get(tx.db, workspace_id) is None
    if needs_slot and _free_slot(tx.db, settings) is None:
        return False
    workspace = records.workspace_or_none(tx.db, workspace_id)
    record = followers.get(tx.db, workspace_id) if workspace else None
    previous = record.process if record else None
    process = msgspec.convert(request, followers.FollowerProcess, from_attributes=True)
    process = msgspec.structs.replace(process, machine=machine)
    if previous and previous.agent == process.agent:  # The agent lists them again only when it next starts.
        process = msgspec.structs.replace(process, commands=previous.commands)
    departure = record.departure if record else Departure.UNKNOWN
    # A process that said goodbye and comes back is serving anew, as much as another process would be.
    is_same_process = previous is not None and previous.birth == process.birth
    if needs_slot or not is_same_process or departure is Departure.SAID_GOODBYE:
        # Serving a deleted workspace anew undoes its deletion. A reconnecting follower only learns of it.
        if workspace is None or workspace.deleted:
            root = root_for(records.load_without_turns(tx.db), machine, request.path, request.project_root)
            project_id = digest("project", workspace_id, leader_state.next_revision(tx))
            engine.execute(
                tx, CreateWorkspace(workspace_id, request.path, request.name, root, project_id, machine)
            )
        claim_slot(tx, settings, workspace_id)
    elif departure is Departure.DECLARED_GONE:
        bindings.revise(tx, workspace_id)  # A cleanup may have been reviewed in the belief that it was gone.
    fences.release(tx, fences.over_workspace(tx.db, workspace_id), "its follower came back")
    followers.record_process(tx, workspace_id, process)
    budget.admit(tx, settings, workspace_id)
    queue.sync_configuration(tx, workspace_id)
    # A restart is not announced, but a different agent is.
    if (
        needs_slot
        or previous is None
        or (previous.agent, previous.caution) != (process.agent, process.caution)
    ):
        outbox.post(tx, workspace_id, greeting(tx.db, workspace_id))
    return True


def claim_slot(tx: Tx, settings: Settings, workspace_id: str) -> bool:
    """Gives the workspace a slot, or secures the one that it has. Returns False if none is free."""
    if binding := bindings.get(tx.db, workspace_id):
        bindings.follower_returned(tx, binding)
        fences.release(tx, fences.over_workspace(tx.db, workspace_id), "its workspace came back")
        return True
    if (slot := _free_slot(tx.db, settings)) is None:
        return False
    followers.create(tx, workspace_id)
    bindings.create(tx, workspace_id, slot, settings.chat_id)
    title = wanted_titles(tx.db, bindings.every(tx.db), settings.title_style)[workspace_id]
    bindings.record_title(tx, workspace_id, title)
    return True


def wanted_titles(db: Reader, all_bindings: Sequence[Binding], style: str) -> dict[str, str]:
    """Works out what each workspace's topic should be called, by workspace id."""
    sources = {}
    for binding in sorted(all_bindings, key=lambda binding: binding.bound_at):
        workspace = records.workspace(db, binding.workspace_id)
        sources[workspace.id] = TitleSource(
            binding.slot_label, workspace.name, workspace.path, workspace.title
        )
    return dict(zip(sources, titles(list(sources.values()), style), strict=True))


def greeting(db: Reader, workspace_id: str) -> Text:
    workspace, process = records.workspace(db, workspace_id), followers.get(db, workspace_id).process
    binding = bindings.require(db, workspace_id)
    text = styled("bold", lookup.shown_name(db, binding)) + f" · slot {binding.slot_label}\n"
    text += styled("code", workspace.path) + hosts.on_machine(db, workspace.machine)
    if process and process.agent:
        text += Text("\nAgent: ") + styled("code", process.agent)
    if process and process.caution:
        text += f"\n\n⚠️ {process.caution}"
    if bot_state.has_topics(db):
        return text + "\n\nWrite here to send a prompt."
    return text + (
        "\n\nReply here to send a prompt. For a topic of its own, switch on Threaded Mode for the bot at "
        "@BotFather, or Topics in the group's settings."
    )


def _free_slot(db: Reader, settings: Settings) -> int | None:
    return lowest_free({binding.slot for binding in bindings.every(db)}, settings.max_slots)
