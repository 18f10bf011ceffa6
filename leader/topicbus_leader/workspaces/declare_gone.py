"""The operator declares a follower gone where nothing can prove it dead, such as on another machine."""

from topicbus_leader.model.state import WorkspaceRecord
from topicbus_leader.store import bindings, followers, hosts, lookup, outbox, records, supervisors
from topicbus_leader.turns import approvals, handoff, queue, queue_changes
from topicbus_leader.workspaces import disconnect
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import plural
from topicbus_shared.db.transaction import Tx
from topicbus_shared.process.birth import Liveness


def declare_gone(tx: Tx, name: str) -> str:
    """Declares gone every follower of the machine with this name, or else that of one workspace."""
    bound = [records.workspace(tx.db, binding.workspace_id) for binding in bindings.every(tx.db)]
    scope = hosts.scope_of(tx.db, name)
    on_machine = [
        workspace
        for workspace in bound
        if name and workspace.machine == scope and followers.get(tx.db, workspace.id).process
    ]
    if not on_machine and any(host.name == name for host in hosts.including_removed(tx.db)):
        raise Rejected(f"{name} has no follower to declare gone. See `topicbus machine list`.")
    results = [_declare_one(tx, each) for each in on_machine or [lookup.find_workspace(tx.db, name)]]
    if on_machine and (supervisor := supervisors.get(tx.db, scope)) and not supervisor.online:
        supervisors.forget(tx, scope)
    return "\n".join(results)


def _declare_one(tx: Tx, workspace: WorkspaceRecord) -> str:
    bindings.require(tx.db, workspace.id)
    follower = followers.get(tx.db, workspace.id)
    if follower.is_reachable:
        raise Rejected(
            f"{workspace.name} is online, so it is not gone. Stop it, or revoke its machine's key."
        )
    if follower.process is None:
        raise Rejected(f"{workspace.name} has never had a follower, so `machine gone` is not needed.")
    if follower.liveness is not Liveness.UNVERIFIABLE:
        where = (
            f"{name}, which leads" if (name := hosts.name_of(tx.db, workspace.machine)) else "this machine"
        )
        raise Rejected(
            f"{workspace.name} runs on {where}, so `machine gone` is not needed. See `topicbus status`."
        )
    # A prompt that never left this store cannot have run. It stays in the queue, and can be handed off.
    unsent = queue_changes.take_back_unsent(tx, workspace.id)
    parked = queue.park_all_except(
        tx, workspace.id, unsent, "its follower was declared gone, and may have run it"
    )
    followers.void_all(tx, workspace.id)  # In case the follower comes back after all.
    queue_changes.redeliver(tx, unsent)
    disconnect.unassign(tx, workspace.id)
    approvals.expire_all(tx, workspace.id)
    handoff.abandon(tx, workspace.id, "its follower was declared gone")
    followers.mark_left(tx, workspace.id, followers.Departure.DECLARED_GONE)
    text = f"The follower of {workspace.name} is declared gone."
    if parked:
        text += f" Parked {plural(parked, 'prompt')} that it may have run: see `topicbus parked`."
    outbox.post(tx, workspace.id, text)
    return text
