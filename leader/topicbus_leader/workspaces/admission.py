"""Letting a workspace in: its records, its slot, and a greeting that makes its topic."""

import msgspec

from topicbus_leader.bus import links
from topicbus_leader.orchestration import engine
from topicbus_leader.orchestration.commands import OpenWorkspace
from topicbus_leader.telegram import bots, outbox
from topicbus_leader.telegram.text import Text, styled
from topicbus_leader.workspaces import bindings
from topicbus_protocol.messages import Register
from topicbus_shared.config import Settings
from topicbus_shared.database import Tx
from topicbus_shared.paths import digest


def admit(tx: Tx, settings: Settings, workspace_id: str, request: Register) -> None:
    if bindings.get(tx.db, workspace_id) is None:
        root = request.project_root
        engine.execute(
            tx, OpenWorkspace(workspace_id, request.path, request.name, digest("project", root), root)
        )
        bindings.bind(tx, workspace_id, request.name, settings.chat_id, settings.max_slots)
        links.create(tx, workspace_id)
    before = links.get(tx.db, workspace_id).follower
    follower = msgspec.convert(request, links.Follower, from_attributes=True)
    # Restarts are quiet, but a new agent is news.
    if before is None or (before.agent, before.caution) != (follower.agent, follower.caution):
        outbox.post(tx, workspace_id, _greeting(bindings.require(tx.db, workspace_id), request))
    links.introduce(tx, workspace_id, follower)


def settle_chat(tx: Tx, settings: Settings, username: str) -> None:
    """Gives workspaces new topics if the chat has changed, or the bot whose private chat it is."""
    new_bot = bots.switch_to(tx, settings.bot_id, username)
    if new_bot:
        outbox.forget_messages(tx)
    if settings.chat_id is None:
        return
    for binding in bindings.every(tx.db):
        if binding.chat_id != settings.chat_id or (new_bot and settings.chat_id > 0):
            bindings.move_to_chat(tx, binding.workspace_id, settings.chat_id)
            if binding.thread_id is not None:
                text = styled("bold", binding.title) + " goes on here, because the bot or its chat changed."
                outbox.post(tx, binding.workspace_id, text)


def _greeting(binding: bindings.Binding, request: Register) -> Text:
    text = styled("bold", binding.title) + f" · slot {binding.letter}\n" + styled("code", request.path)
    if request.agent:
        text += Text("\nAgent: ") + styled("code", request.agent)
    if request.caution:
        text += f"\n\n⚠️ {request.caution}"
    return text + "\n\nWrite here to send a prompt."
