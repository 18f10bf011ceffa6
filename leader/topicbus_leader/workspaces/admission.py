"""Letting a workspace in: its records, its slot, and a greeting that makes its topic."""

from collections.abc import Sequence

import msgspec

from topicbus_leader.bus import links
from topicbus_leader.chat import signs
from topicbus_leader.orchestration import engine, records
from topicbus_leader.orchestration.commands import OpenWorkspace
from topicbus_leader.telegram import bots, outbox
from topicbus_leader.telegram.text import Text, styled
from topicbus_leader.workspaces import bindings, fences, strays
from topicbus_leader.workspaces.bindings import Binding
from topicbus_leader.workspaces.slots import lowest_free
from topicbus_leader.workspaces.titles import Subject, titles
from topicbus_protocol.messages import Register
from topicbus_shared.config import Settings
from topicbus_shared.database import Reader, Tx
from topicbus_shared.paths import digest


def admit(tx: Tx, settings: Settings, workspace_id: str, request: Register) -> bool:
    """Returns False, and changes nothing, if the workspace needs a slot and none is free."""
    is_new = bindings.get(tx.db, workspace_id) is None
    if is_new and not _bind(tx, settings, workspace_id, request):
        return False
    fences.withdraw(tx, fences.over_workspace(tx.db, workspace_id), "its follower came back")
    binding, before = bindings.require(tx.db, workspace_id), links.get(tx.db, workspace_id).follower
    follower = msgspec.convert(request, links.Follower, from_attributes=True)
    links.introduce(tx, workspace_id, follower)
    if before is None or before.birth != follower.birth:
        # A follower that returns cancels what the last one asked for on its way out.
        wish = "reopen" if binding.closed or binding.wish else None  # A close may be done but not recorded.
        bindings.revise(tx, workspace_id, on_exit=None, exit_due=None, wish=wish)
    # Restarts are quiet, but a new agent is news.
    if is_new or before is None or (before.agent, before.caution) != (follower.agent, follower.caution):
        outbox.post(tx, workspace_id, _greeting(binding, request, bots.has_topics(tx.db)))
    return True


def wanted_titles(db: Reader, bound: Sequence[Binding], style: str) -> dict[str, str]:
    oldest_first = sorted(bound, key=lambda binding: binding.since)
    subjects = []
    for binding in oldest_first:
        workspace = records.workspace(db, binding.workspace_id)
        subjects.append(Subject(binding.letter, workspace.name, workspace.path, binding.chosen_title))
    return dict(zip((binding.workspace_id for binding in oldest_first), titles(subjects, style), strict=True))


def settle_chat(tx: Tx, settings: Settings, username: str, private_topics: bool) -> None:
    """Gives workspaces new topics if the chat has changed, or the bot whose private chat it is."""
    new_bot = bots.switch_to(tx, settings.bot_id, username)
    if new_bot:
        outbox.forget_messages(tx)
        signs.forget_all(tx)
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
            fences.move(tx, fence, fences.Phase.RELEASED, "the bot or its chat changed")
    for stray in strays.every(tx.db):
        if is_lost(stray.chat_id):
            strays.forget(tx, stray.place)
    for binding in lost:
        bindings.set_topic(tx, binding.workspace_id, None)
        bindings.update(tx, binding.workspace_id, chat_id=chat_id)


def switch_topics(tx: Tx, on: bool) -> bool:
    """Returns whether that is a change. What the user agreed to under the other mode no longer holds."""
    if not bots.set_has_topics(tx, on):
        return False
    for binding in bindings.every(tx.db):
        bindings.revise(tx, binding.workspace_id, on_exit=None, exit_due=None)
    for fence in fences.active(tx.db):
        fences.withdraw(tx, fence, "topics were switched on or off")
    return True


def _bind(tx: Tx, settings: Settings, workspace_id: str, request: Register) -> bool:
    slot = lowest_free({binding.slot for binding in bindings.every(tx.db)}, settings.max_slots)
    if slot is None:
        return False
    root = request.project_root
    engine.execute(tx, OpenWorkspace(workspace_id, request.path, request.name, digest("project", root), root))
    links.create(tx, workspace_id)
    bindings.bind(tx, workspace_id, slot, request.name, settings.chat_id)
    title = wanted_titles(tx.db, bindings.every(tx.db), settings.title_style)[workspace_id]
    bindings.update(tx, workspace_id, title=title)
    return True


def _greeting(binding: Binding, request: Register, has_topics: bool) -> Text:
    text = styled("bold", request.name) + f" · slot {binding.letter}\n" + styled("code", request.path)
    if request.agent:
        text += Text("\nAgent: ") + styled("code", request.agent)
    if request.caution:
        text += f"\n\n⚠️ {request.caution}"
    if has_topics:
        return text + "\n\nWrite here to send a prompt."
    return text + (
        "\n\nReply here to send a prompt. For a topic of its own, switch on Threaded Mode for the bot at "
        "@BotFather, or Topics in the group's settings."
    )
