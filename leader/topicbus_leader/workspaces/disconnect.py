"""What becomes of a topic when its follower leaves, by --on-exit, /disconnect or a deletion."""

from topicbus_leader.model.address import Place
from topicbus_leader.store import bindings, followers, outbox
from topicbus_leader.store.bindings import Binding
from topicbus_leader.topics import evidence, fence_ledger
from topicbus_leader.turns import queue
from topicbus_protocol import capabilities
from topicbus_protocol.items import StopFollower
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import plural
from topicbus_shared.config.home import Home
from topicbus_shared.db.transaction import Tx
from topicbus_shared.process.birth import Liveness, liveness

DISCONNECT = "disconnect"  # Delete it, and the user has said so of this very topic.
KEEP = "keep"


def note_goodbye(tx: Tx, workspace_id: str, on_exit: str, grace_s: float) -> None:
    followers.mark_left_cleanly(tx, workspace_id)
    # What the user chose in /disconnect beats the follower's flag.
    if on_exit in ("close", "delete") and bindings.require(tx.db, workspace_id).on_exit is None:
        bindings.update(tx, workspace_id, on_exit=on_exit, exit_due=tx.now + grace_s)


def disconnect(tx: Tx, workspace_id: str, *, delete: bool) -> None:
    link = followers.get(tx.db, workspace_id)
    if link.follower is not None and not link.left_cleanly:
        if capabilities.LIFECYCLE not in link.follower.capabilities:
            raise Rejected("This follower cannot be stopped from here. Stop it where it runs.")
        if not link.online and liveness(link.follower.birth) is Liveness.UNVERIFIABLE:
            raise Rejected(
                "Its follower is offline and cannot be proved dead. Start it again, then disconnect it."
            )
        followers.deliver(tx, workspace_id, StopFollower(link.follower.birth))
    bindings.update(tx, workspace_id, on_exit=DISCONNECT if delete else KEEP, exit_due=tx.now)


def evict(tx: Tx, workspace_id: str) -> None:
    """For a deleted workspace: its follower is dismissed, and then its topic takes the ledger's path."""
    if (binding := bindings.get(tx.db, workspace_id)) is None:
        return
    queue.configure(tx, workspace_id)
    count = queue.park_waiting(tx, workspace_id, "its workspace was deleted while it waited")
    if count and binding.chat_id is not None:
        text = (
            f"{bindings.label(tx.db, workspace_id)} was deleted. Parked its {plural(count, 'waiting prompt')}"
        )
        outbox.tell(tx, Place(binding.chat_id, None), f"{text}: see `topicbus parked`.")
    link = followers.get(tx.db, workspace_id)
    if link.follower and link.can(capabilities.LIFECYCLE):
        followers.deliver(tx, workspace_id, StopFollower(link.follower.birth))
    bindings.revise(tx, workspace_id, on_exit="delete", exit_due=tx.now)


def carry_out(tx: Tx, home: Home, binding: Binding) -> None:
    """Call once the grace period is over and no follower has returned."""
    workspace_id = binding.workspace_id
    bindings.update(tx, workspace_id, on_exit=None, exit_due=None)
    if binding.on_exit == "close":
        if binding.place is not None and binding.place.chat_id < 0:  # A private chat cannot close topics.
            bindings.update(tx, workspace_id, wish="close")
    elif binding.on_exit != KEEP:
        if why := evidence.for_binding(tx.db, home, binding).why:
            outbox.post(tx, workspace_id, f"The follower has left, but this topic stays: {why}.")
        else:
            fence_ledger.fence_binding(tx, binding, "exit", asked=binding.on_exit == DISCONNECT)
