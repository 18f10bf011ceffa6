"""Letting a workspace in: its records, its slot, and a greeting that makes its topic."""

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
    message_index,
    orphan_topics,
    outbox,
    preview_messages,
    records,
    schema,
)
from topicbus_leader.store.bindings import Binding
from topicbus_leader.turns import queue
from topicbus_protocol.messages import Register
from topicbus_shared.base.ids import digest
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.transaction import Reader, Tx


def admit(tx: Tx, settings: Settings, workspace_id: str, request: Register, machine: str) -> bool:
    """Returns False, and changes nothing, if the workspace needs a slot and none is free."""
    is_new = bindings.get(tx.db, workspace_id) is None
    if is_new and _free_slot(tx.db, settings) is None:
        return False
    known = records.find_workspace(tx.db, workspace_id)
    before = followers.get(tx.db, workspace_id).follower if known else None
    follower = msgspec.convert(request, followers.FollowerProcess, from_attributes=True)
    is_successor = before is None or before.birth != follower.birth
    # The follower that a deletion dismissed may come back to hear of it. Any other undoes the deletion.
    if known is None or (known.deleted and (is_successor or is_new)):
        root = root_for(records.everything(tx.db), machine, request.path, request.project_root)
        project_id = digest("project", workspace_id, schema.next_revision(tx))
        engine.execute(
            tx,
            CreateWorkspace(workspace_id, request.path, request.name, root, project_id, machine),
        )
    if is_new or is_successor:
        make_room(tx, settings, workspace_id)
    fences.withdraw(tx, fences.over_workspace(tx.db, workspace_id), "its follower came back")
    followers.introduce(tx, workspace_id, follower)
    queue.configure(tx, workspace_id)
    # Restarts are quiet, but a new agent is news.
    if is_new or before is None or (before.agent, before.caution) != (follower.agent, follower.caution):
        outbox.post(tx, workspace_id, greeting(tx.db, workspace_id))
    return True


def make_room(tx: Tx, settings: Settings, workspace_id: str) -> bool:
    """Gives the workspace a slot, or lets it keep the one that it has. Returns False if none is free."""
    if binding := bindings.get(tx.db, workspace_id):
        # This cancels what the last follower asked for on its way out.
        wish = "reopen" if binding.closed or binding.wish else None  # A close may be done but not recorded.
        bindings.revise(tx, workspace_id, on_exit=None, exit_due=None, wish=wish)
        fences.withdraw(tx, fences.over_workspace(tx.db, workspace_id), "its workspace came back")
        return True
    if (slot := _free_slot(tx.db, settings)) is None:
        return False
    followers.create(tx, workspace_id)
    bindings.bind(tx, workspace_id, slot, settings.chat_id)
    title = wanted_titles(tx.db, bindings.every(tx.db), settings.title_style)[workspace_id]
    bindings.update(tx, workspace_id, title=title)
    return True


def wanted_titles(db: Reader, bound: Sequence[Binding], style: str) -> dict[str, str]:
    oldest_first = sorted(bound, key=lambda binding: binding.since)
    subjects = []
    for binding in oldest_first:
        workspace = records.workspace(db, binding.workspace_id)
        subjects.append(TitleSource(binding.letter, workspace.name, workspace.path, workspace.title))
    return dict(zip((binding.workspace_id for binding in oldest_first), titles(subjects, style), strict=True))


def enter_chat(tx: Tx, settings: Settings, username: str, private_topics: bool) -> None:
    """Gives workspaces new topics if the chat has changed, or the bot whose private chat it is."""
    new_bot = bot_state.switch_to(tx, settings.bot_id, username)
    if new_bot:
        message_index.forget_messages(tx)
        preview_messages.forget_all(tx)
    if (chat_id := settings.chat_id) is None:
        return

    def is_lost(old_chat_id: int | None) -> bool:
        return old_chat_id != chat_id or (new_bot and chat_id > 0)

    lost = [binding for binding in bindings.every(tx.db) if is_lost(binding.chat_id)]
    if chat_id > 0 or lost:  # A new group is taken for a forum until it says otherwise.
        switch_topics(tx, private_topics or chat_id < 0)
    # The same thread id means another topic now, so nothing recorded about the old ones may act.
    for fence in fences.active(tx.db):
        if is_lost(fence.chat_id):
            fences.move(tx, fence, fences.FencePhase.RELEASED, "the bot or its chat changed")
    for stray in orphan_topics.every(tx.db):
        if is_lost(stray.chat_id):
            orphan_topics.forget(tx, stray.place)
    for binding in lost:
        bindings.set_topic(tx, binding.workspace_id, None)
        bindings.update(tx, binding.workspace_id, chat_id=chat_id)


def switch_topics(tx: Tx, on: bool) -> bool:
    """Returns whether that is a change. What the user agreed to under the other mode no longer holds."""
    if not bot_state.set_has_topics(tx, on):
        return False
    for binding in bindings.every(tx.db):
        bindings.revise(tx, binding.workspace_id, on_exit=None, exit_due=None)
    for fence in fences.active(tx.db):
        fences.withdraw(tx, fence, "topics were switched on or off")
    return True


def _free_slot(db: Reader, settings: Settings) -> int | None:
    return lowest_free({binding.slot for binding in bindings.every(db)}, settings.max_slots)


def greeting(db: Reader, workspace_id: str) -> Text:
    space, follower = records.workspace(db, workspace_id), followers.get(db, workspace_id).follower
    text = styled("bold", space.name) + f" · slot {bindings.require(db, workspace_id).letter}\n"
    text += styled("code", space.path) + (f" on {space.machine}" if space.machine else "")
    if follower and follower.agent:
        text += Text("\nAgent: ") + styled("code", follower.agent)
    if follower and follower.caution:
        text += f"\n\n⚠️ {follower.caution}"
    if bot_state.has_topics(db):
        return text + "\n\nWrite here to send a prompt."
    return text + (
        "\n\nReply here to send a prompt. For a topic of its own, switch on Threaded Mode for the bot at "
        "@BotFather, or Topics in the group's settings."
    )
