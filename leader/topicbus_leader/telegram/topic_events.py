"""Records what Telegram shows of topics: made, renamed, closed or reopened, by the bot or by hand."""

from topicbus_leader.model.address import Place
from topicbus_leader.model.commands import UpdateWorkspace
from topicbus_leader.store import bindings, engine, fences, orphan_topics, outbox
from topicbus_leader.telegram.updates import TelegramMessage
from topicbus_leader.turns import approvals
from topicbus_shared.db.transaction import Tx


def made_for(tx: Tx, workspace_id: str, place: Place) -> None:
    """A createForumTopic for this workspace succeeded."""
    binding = bindings.get(tx.db, workspace_id)
    if binding is None or binding.place == place:
        return
    if binding.thread_id is None:
        orphan_topics.forget(tx, place)
        bindings.set_topic(tx, workspace_id, place.thread_id)
        approvals.show_again(tx, workspace_id)
    else:
        orphan_topics.add_twin(tx, place, binding)


def observe(tx: Tx, message: TelegramMessage, *, by_bot: bool) -> None:
    """Takes a service message."""
    place = message.origin.place
    workspace_id = bindings.owner_of(tx.db, place)
    edit = message.forum_topic_edited
    if workspace_id is None:
        if message.forum_topic_created and by_bot:
            _claim(tx, place, message.forum_topic_created.name or "")
        elif edit and edit.name and not by_bot:
            orphan_topics.update(tx, place, title=edit.name, is_twin=False)  # Someone has a use for it.
    elif edit and edit.name:
        if by_bot:
            bindings.update(tx, workspace_id, title=edit.name)
        else:
            engine.execute(tx, UpdateWorkspace(workspace_id, title=edit.name))
            bindings.revise(tx, workspace_id, title=edit.name)
            fences.withdraw(tx, fences.over_workspace(tx.db, workspace_id), "it was renamed")
    elif message.forum_topic_closed is not None:
        bindings.update(tx, workspace_id, closed=True)
    elif message.forum_topic_reopened is not None:
        bindings.update(tx, workspace_id, closed=False)
        tx.wake(outbox.USER_SPOKE)


def note_use(tx: Tx, place: Place) -> None:
    """Someone wrote there, so whatever was planned for a topic with no workspace is off."""
    if place.thread_id is not None and orphan_topics.get(tx.db, place):
        orphan_topics.update(tx, place, is_twin=False)
        fences.withdraw(tx, fences.over_place(tx.db, place), "a message was written there")


def _claim(tx: Tx, place: Place, title: str) -> None:
    """Settles a creation whose reply was lost. Any other topic of the bot's may be another program's."""
    if orphan_topics.get(tx.db, place) is not None:
        return
    namesakes = [
        each for each in bindings.every(tx.db) if (each.chat_id, each.title) == (place.chat_id, title)
    ]
    if len(namesakes) == 1 and (namesakes[0].creating or (namesakes[0].retried and namesakes[0].thread_id)):
        made_for(tx, namesakes[0].workspace_id, place)
