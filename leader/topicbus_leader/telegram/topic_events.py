"""Records what Telegram shows of topics: made, renamed, closed or reopened, by the bot or by a user."""

from topicbus_leader.model.address import Place
from topicbus_leader.model.commands import UpdateWorkspace
from topicbus_leader.store import bindings, engine, fences, orphan_topics, signals
from topicbus_leader.telegram.updates import TelegramMessage
from topicbus_leader.topics import rebind
from topicbus_leader.turns import approvals
from topicbus_shared.db.transaction import Tx


def record_created(tx: Tx, workspace_id: str, place: Place) -> None:
    """Binds a topic that was made for this workspace. If it has one already, the new one is a duplicate."""
    binding = bindings.get(tx.db, workspace_id)
    if binding is None or binding.place == place or place.thread_id is None:
        return
    if binding.thread_id is None:
        orphan_topics.remove(tx, place)
        bindings.attach_topic(tx, workspace_id, place.thread_id)
        approvals.show_again(tx, workspace_id)
    else:
        orphan_topics.add_duplicate(tx, place, binding)


def record_service_message(tx: Tx, message: TelegramMessage, *, by_bot: bool) -> None:
    place = message.origin.place
    workspace_id = bindings.workspace_at(tx.db, place)
    new_title = message.forum_topic_edited.name if message.forum_topic_edited else None
    if workspace_id is None:
        if message.forum_topic_created and by_bot:
            _match_lost_creation(tx, place, message.forum_topic_created.name or "")
        elif new_title and not by_bot:
            rebind.record_old_title(tx, place, new_title)
            orphan_topics.stop_treating_as_duplicate(tx, place)  # Someone has a use for it.
    elif new_title:
        bindings.record_title(tx, workspace_id, new_title)
        if not by_bot:
            engine.execute(tx, UpdateWorkspace(workspace_id, title=new_title))
            bindings.revise(tx, workspace_id)
            fences.release(tx, fences.over_workspace(tx.db, workspace_id), "it was renamed")
    elif message.forum_topic_closed is not None:
        bindings.record_closed(tx, workspace_id, closed=True)
    elif message.forum_topic_reopened is not None:
        bindings.record_closed(tx, workspace_id, closed=False)
        tx.wake(signals.USER_ACTIVITY)


def record_use(tx: Tx, place: Place) -> None:
    """Records that someone wrote in this place. If it is an orphan topic, it is no longer to be deleted."""
    if place.thread_id is not None and orphan_topics.get(tx.db, place):
        orphan_topics.stop_treating_as_duplicate(tx, place)
        fences.release(tx, fences.over_place(tx.db, place), "a message was written there")


def _match_lost_creation(tx: Tx, place: Place, title: str) -> None:
    """Finds by its title the workspace whose createForumTopic call lost its reply.

    Any other topic that this bot made is left alone, since it may be another program's.
    """
    if orphan_topics.get(tx.db, place) is not None:
        return
    matches = [
        binding
        for binding in bindings.every(tx.db)
        if (binding.chat_id, binding.title) == (place.chat_id, title)
    ]
    if len(matches) == 1 and (matches[0].creating or (matches[0].retried and matches[0].thread_id)):
        record_created(tx, matches[0].workspace_id, place)
