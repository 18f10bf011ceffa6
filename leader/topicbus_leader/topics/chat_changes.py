"""What happens to the bindings when the bot or its chat is replaced, or topics are switched on or off."""

from topicbus_leader.model.address import is_group
from topicbus_leader.store import (
    bindings,
    bot_state,
    chat_upgrades,
    fences,
    message_index,
    orphan_topics,
    preview_messages,
)
from topicbus_leader.store.fences import FencePhase
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.transaction import Tx


def adopt_bot_and_chat(tx: Tx, settings: Settings, username: str, has_private_topics: bool) -> None:
    """Records which bot this leader is. Workspaces whose topics are in another chat will get new ones."""
    is_new_bot = bot_state.switch_to(tx, settings.bot_id, username)
    if is_new_bot:  # It cannot edit the old bot's messages, and may reuse their ids.
        message_index.delete_all(tx)
        preview_messages.delete_all(tx)
        for binding in bindings.every(tx.db):
            bindings.forget_messages(tx, binding.workspace_id)
    if (chat_id := settings.chat_id) is None:
        return

    def is_other_chat(old_chat_id: int | None) -> bool:
        # A private chat has its user's id, so with a new bot the same id is another chat.
        return old_chat_id != chat_id or (is_new_bot and not is_group(chat_id))

    moved = [binding for binding in bindings.every(tx.db) if is_other_chat(binding.chat_id)]
    # A new group is taken for a forum until Telegram says otherwise. An upgraded one has been asked.
    if (moved and chat_upgrades.unmoved_from(tx.db, chat_id) is None) or not is_group(chat_id):
        switch_topics(tx, has_private_topics or is_group(chat_id))
    # The same thread id means another topic now, so nothing recorded about the old ones may be acted on.
    for fence in fences.active(tx.db):
        if is_other_chat(fence.chat_id):
            fences.set_phase(tx, fence, FencePhase.RELEASED, "the bot or its chat changed")
    for orphan in orphan_topics.every(tx.db):
        if is_other_chat(orphan.chat_id):
            orphan_topics.remove(tx, orphan.place)
    for binding in moved:
        bindings.move_to_chat(tx, binding.workspace_id, chat_id)


def switch_topics(tx: Tx, on: bool) -> bool:
    """Records whether the chat has topics. Returns whether that is a change.

    A change calls off every planned deletion, since the user agreed to it under the other mode.
    """
    if not bot_state.set_has_topics(tx, on):
        return False
    for binding in bindings.every(tx.db):
        bindings.cancel_exit(tx, binding.workspace_id)
    for fence in fences.active(tx.db):
        fences.release(tx, fence, "topics were switched on or off")
    return True
