"""What becomes of a topic when its follower leaves, by --on-exit, /disconnect or a deletion.

Each of them only schedules an exit action on the binding. The reconciler runs it once the follower has gone.
"""

from typing import assert_never

from topicbus_leader.model.address import Place, is_group
from topicbus_leader.store import assignments, bindings, clock, followers, lookup, openings, outbox, schedules
from topicbus_leader.store.bindings import Binding, ExitAction
from topicbus_leader.store.fences import FenceCause
from topicbus_leader.store.followers import Departure
from topicbus_leader.topics import evidence, fence_ledger
from topicbus_leader.turns import queue
from topicbus_protocol import capabilities
from topicbus_protocol.items import StopFollower
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import plural
from topicbus_shared.config.home import Home
from topicbus_shared.db.transaction import Tx
from topicbus_shared.process.birth import Liveness


def record_goodbye(tx: Tx, workspace_id: str, on_exit: str, grace_s: float) -> None:
    followers.go_offline(tx, workspace_id)
    followers.mark_left(tx, workspace_id, Departure.SAID_GOODBYE)
    # What the user chose in /disconnect overrides the follower's flag.
    if (
        on_exit in (ExitAction.CLOSE, ExitAction.DELETE)
        and bindings.require(tx.db, workspace_id).on_exit is None
    ):
        bindings.schedule_exit(tx, workspace_id, ExitAction(on_exit), tx.now + grace_s)


def disconnect(tx: Tx, workspace_id: str, *, delete: bool) -> None:
    """Ends any assignment and asks the follower to exit, as the user has confirmed in /disconnect."""
    unassign(tx, workspace_id)
    ask_follower_to_exit(tx, workspace_id, delete=delete)


def unassign(tx: Tx, workspace_id: str) -> None:
    """Keeps the supervisor from starting this workspace again."""
    assignments.remove(tx, workspace_id)
    for opening in openings.waiting_for(tx.db, workspace_id):
        openings.finish(tx, opening, "It was disconnected or deleted before it had opened.", failed=True)


def ask_follower_to_exit(tx: Tx, workspace_id: str, *, delete: bool) -> None:
    follower = followers.get(tx.db, workspace_id)
    if follower.process is not None and not follower.has_left:
        if follower.lacks(capabilities.LIFECYCLE):
            raise Rejected("This follower cannot be stopped from here. Stop it where it runs.")
        if not follower.online and follower.liveness is Liveness.UNVERIFIABLE:
            raise Rejected(
                "Its follower is offline and cannot be proved dead. Start it again, then disconnect it."
            )
        followers.deliver(tx, workspace_id, StopFollower(follower.process.birth))
    bindings.schedule_exit(
        tx, workspace_id, ExitAction.DELETE_CONFIRMED if delete else ExitAction.KEEP, tx.now
    )


def retire_deleted(tx: Tx, workspace_id: str) -> None:
    """Parks a deleted workspace's prompts, asks its follower to exit, and schedules its topic's deletion."""
    unassign(tx, workspace_id)
    scheduled = schedules.count_in(tx.db, workspace_id)
    schedules.remove_all_in(tx, workspace_id)
    if (binding := bindings.get(tx.db, workspace_id)) is None:
        return
    queue.sync_configuration(tx, workspace_id)
    count = queue.park_waiting(tx, workspace_id, "its workspace was deleted while it waited")
    if (count or scheduled) and binding.chat_id is not None:
        text = f"{lookup.shown_name(tx.db, binding)} was deleted."
        if scheduled:
            text += f" Removed its {plural(scheduled, 'schedule')}."
        if count:
            text += f" Parked its {plural(count, 'waiting prompt')}: see `topicbus parked`."
        outbox.post_to_place(tx, Place(binding.chat_id, None), text)
    follower = followers.get(tx.db, workspace_id)
    may_run = follower.departure is not Departure.SAID_GOODBYE
    if follower.process and may_run and follower.can(capabilities.LIFECYCLE):
        followers.deliver(tx, workspace_id, StopFollower(follower.process.birth))
    bindings.revise(tx, workspace_id)
    bindings.schedule_exit(tx, workspace_id, ExitAction.DELETE, tx.now)


def run_exit_action(tx: Tx, home: Home, binding: Binding) -> None:
    """Keeps, closes or fences the topic. Call it once the grace period is over and no follower is back."""
    if clock.unsettled_jump_s(tx.db):  # The grace period may only seem to be over.
        return
    bindings.finish_exit(tx, binding.workspace_id)
    match binding.on_exit:
        case ExitAction.KEEP | None:
            pass
        case ExitAction.CLOSE:
            if binding.place is not None and is_group(binding.place.chat_id):
                bindings.ask_to_close(tx, binding.workspace_id)
        case ExitAction.DELETE | ExitAction.DELETE_CONFIRMED:
            if (found := evidence.for_binding(tx.db, home, binding)).all_clear:
                user_confirmed = binding.on_exit is ExitAction.DELETE_CONFIRMED
                fence_ledger.fence_binding(
                    tx, binding, FenceCause.FOLLOWER_EXIT, user_confirmed=user_confirmed
                )
            else:
                text = f"The follower has left, but this topic stays: {found.reasons}."
                outbox.post(tx, binding.workspace_id, text)
        case _:
            assert_never(binding.on_exit)
