"""The operator's word that a follower is gone, where nothing can prove it: on another machine, say."""

from topicbus_leader.model.state import WorkspaceRecord
from topicbus_leader.store import bindings, followers, outbox, records
from topicbus_leader.store.lookup import find_workspace
from topicbus_leader.turns import approvals, handoff, queue
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import plural
from topicbus_shared.db.transaction import Tx
from topicbus_shared.process.birth import Liveness, liveness


def forsake(tx: Tx, said: str) -> str:
    """Of every workspace of a machine, or of one workspace."""
    bound = [records.workspace(tx.db, each.workspace_id) for each in bindings.every(tx.db)]
    spaces = [each for each in bound if said and each.machine == said] or [find_workspace(tx.db, said)]
    return "\n".join(_forsake(tx, space) for space in spaces)


def _forsake(tx: Tx, space: WorkspaceRecord) -> str:
    bindings.require(tx.db, space.id)
    link = followers.get(tx.db, space.id)
    if link.online:
        raise Rejected(f"{space.name} is online, so it is not gone. Stop it, or revoke its machine's key.")
    if link.follower is None or liveness(link.follower.birth) is not Liveness.UNVERIFIABLE:
        raise Rejected(f"The leader can see for itself whether the follower of {space.name} is alive.")
    # What never left this store cannot have run, so it stays in the queue, from where it can be moved.
    unsent = queue.withdraw(tx, space.id)
    safe = {prompt.id for prompt in unsent}
    doubtful = [turn for turn in records.open_turns(tx.db, space.id) if turn.id not in safe]
    for turn in doubtful:
        queue.park(tx, turn, "its follower was declared gone, and may have run it")
    followers.void_all(tx, space.id)  # Should it come back after all.
    for prompt in unsent:
        followers.deliver(tx, space.id, prompt)
    approvals.expire(tx, space.id)
    handoff.abandon(tx, space.id, "its follower was declared gone")
    followers.mark_left_cleanly(tx, space.id)
    told = f"The follower of {space.name} is declared gone."
    if doubtful:
        told += f" Parked {plural(len(doubtful), 'prompt')} that it may have run: see `topicbus parked`."
    outbox.post(tx, space.id, told)
    return told
