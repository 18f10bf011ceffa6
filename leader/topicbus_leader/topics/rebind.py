"""Making another topic a workspace's home. It keeps its slot and its session."""

from topicbus_leader.model.address import Place
from topicbus_leader.render.text import styled
from topicbus_leader.store import bindings, bot_state, dialogs, fences, followers, orphan_topics, outbox
from topicbus_leader.turns import approvals
from topicbus_protocol import capabilities
from topicbus_protocol.items import TopicChanged
from topicbus_shared.base.errors import Rejected
from topicbus_shared.db.transaction import Tx


def rehome(tx: Tx, workspace_id: str, place: Place) -> None:
    old = bindings.require(tx.db, workspace_id)
    if place.thread_id is None or place.chat_id != old.chat_id or not bot_state.has_topics(tx.db):
        raise Rejected("Only a topic of the workspaces' own chat can be a home.")
    if bindings.owner_of(tx.db, place) is not None:
        raise Rejected("This topic is a workspace's home already.")
    for fence in (fences.over_workspace(tx.db, workspace_id), fences.over_place(tx.db, place)):
        if fence is not None and fence.phase != fences.FencePhase.FENCED:
            raise Rejected(f"The topic {fence.title} is being deleted. Try again in a moment.")
        fences.withdraw(tx, fence, "it was restored")

    known = orphan_topics.get(tx.db, place)
    orphan_topics.forget(tx, place)
    dialogs.close(tx, dialogs.OldTopicDialog(place), "That topic is in use again.")
    bindings.set_topic(tx, workspace_id, place.thread_id, made_by_user=known is None or known.made_by_user)
    # The reconciler gives it the workspace's title. An earlier wish to delete was about the old topic.
    wish = "reopen" if known and place.chat_id < 0 else None
    bindings.update(tx, workspace_id, title="", wish=wish, on_exit=None, exit_due=None)
    if followers.get(tx.db, workspace_id).can(capabilities.LIFECYCLE):
        followers.deliver(tx, workspace_id, TopicChanged(place.chat_id, place.thread_id))
    if old.place is not None:
        orphan_topics.add_replaced(tx, old, followers.get(tx.db, workspace_id).delivery_head)
    name = styled("bold", bindings.label(tx.db, workspace_id))
    outbox.post(tx, workspace_id, name + f" · slot {old.letter} now lives here, with its session.")
    approvals.show_again(tx, workspace_id)


def acknowledged(tx: Tx, workspace_id: str, cursor: int | None = None) -> None:
    """The follower's current generation knows its topic: by this cursor, or by having just registered."""
    for stray in orphan_topics.take_acknowledged(tx, workspace_id, cursor):
        orphan_topics.offer_to_delete(tx, stray)
