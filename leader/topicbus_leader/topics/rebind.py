"""Making another topic a workspace's own. The workspace keeps its slot and its session.

The old topic becomes an orphan, with a note and a title that say so. Once the follower knows of the change,
the user may delete it.
"""

import itertools

from topicbus_leader.model import titles
from topicbus_leader.model.address import Place, is_group
from topicbus_leader.render.text import styled
from topicbus_leader.store import (
    bindings,
    bot_state,
    chat_facts,
    dialogs,
    fences,
    followers,
    lookup,
    orphan_topics,
    outbox,
)
from topicbus_leader.store.fences import FencePhase
from topicbus_leader.store.orphan_topics import OrphanTopic
from topicbus_leader.store.outbox import Button
from topicbus_leader.turns import approvals
from topicbus_protocol import capabilities
from topicbus_protocol.items import TopicChanged
from topicbus_shared.base.errors import Rejected
from topicbus_shared.db.transaction import Reader, Tx


def rebind(tx: Tx, workspace_id: str, place: Place) -> None:
    old = bindings.require(tx.db, workspace_id)
    if place.thread_id is None or place.chat_id != old.chat_id or not bot_state.has_topics(tx.db):
        raise Rejected("Only a topic of the workspaces' own chat can be a home.")
    if bindings.workspace_at(tx.db, place) is not None:
        raise Rejected("This topic is a workspace's home already.")
    for fence in (fences.over_workspace(tx.db, workspace_id), fences.over_place(tx.db, place)):
        if fence is not None and fence.phase is not FencePhase.FENCED:
            raise Rejected(f"The topic {fence.title} is being deleted. Try again in a moment.")
        fences.release(tx, fence, "it was restored")

    orphan = orphan_topics.get(tx.db, place)
    orphan_topics.remove(tx, place)
    chat_facts.forget(tx, place.chat_id, _due_title_fact(place))
    dialogs.close(tx, dialogs.OldTopicDialog(place), "That topic is in use again.")
    bindings.rebind(
        tx,
        workspace_id,
        place.thread_id,
        made_by_user=orphan is None or orphan.made_by_user,
        reopen=orphan is not None and is_group(place.chat_id),  # An earlier rebind may have closed it.
    )
    if followers.get(tx.db, workspace_id).can(capabilities.LIFECYCLE):
        followers.deliver(tx, workspace_id, TopicChanged(place.chat_id, place.thread_id))
    name = lookup.shown_name(tx.db, old)
    moved = styled("bold", name) + f" · slot {old.slot_label} "
    outbox.post(tx, workspace_id, moved + "now lives here, with its session.")
    if old.place is not None:
        title = _title_for_old_topic(tx.db, old.title or name)
        chat_facts.put(tx, old.place.chat_id, _due_title_fact(old.place), title)
        orphan_topics.add_replaced(tx, old, followers.get(tx.db, workspace_id).delivery_head)
        note = f"has moved to another topic. Write there: a message in “{title}” is only held."
        outbox.post_to_place(tx, old.place, moved + note)
    approvals.show_again(tx, workspace_id)


def due_titles(db: Reader) -> dict[Place, str]:
    """Lists the titles that the reconciler has yet to give the topics which rebinds left behind."""
    return {orphan.place: title for orphan in orphan_topics.every(db) if (title := _due_title(db, orphan))}


def record_old_title(tx: Tx, place: Place, title: str) -> None:
    """Records that an orphan topic was renamed, by the reconciler or by a user. It then keeps that title."""
    orphan_topics.record_title(tx, place, title)
    chat_facts.forget(tx, place.chat_id, _due_title_fact(place))


def follower_knows_topic(tx: Tx, workspace_id: str, cursor: int | None = None) -> None:
    """Finishes each rebind that the follower has acknowledged: by `cursor`, or else by registering."""
    for orphan in orphan_topics.acknowledge(tx, workspace_id, cursor):
        offer_to_delete(tx, orphan)


def offer_to_delete(tx: Tx, orphan: OrphanTopic, preface: str = "") -> None:
    if bindings.get(tx.db, orphan.workspace_id):
        title = _due_title(tx.db, orphan) or orphan.title
        text = f"{preface}Delete the old topic “{title}”, with its messages? "
        text += "The transcript stays on disk."
        choices = (Button("Delete it", dialogs.DELETE, "danger"), Button("Keep it", dialogs.KEEP))
        dialogs.ask_in_lane(tx, orphan.workspace_id, dialogs.OldTopicDialog(orphan.place), text, choices)


def _title_for_old_topic(db: Reader, title: str) -> str:
    """Puts the mark first, since a phone's list of topics cuts a title's end."""
    taken = {_due_title(db, orphan) or orphan.title for orphan in orphan_topics.every(db)}
    marks = itertools.chain(["old"], (f"old {number}" for number in itertools.count(2)))
    return next(new for mark in marks if (new := titles.normalize(f"({mark}) {title}")) not in taken)


def _due_title(db: Reader, orphan: OrphanTopic) -> str | None:
    return chat_facts.get(db, orphan.chat_id, _due_title_fact(orphan.place))


def _due_title_fact(place: Place) -> str:
    return f"due title of topic {place.thread_id}"
