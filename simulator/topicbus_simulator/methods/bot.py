"""Methods about the bot itself: who it is, where it is, its updates, its commands and its callbacks."""

import json
import re
from collections.abc import Awaitable

from topicbus_simulator import wire
from topicbus_simulator.errors import ApiError, bad_request
from topicbus_simulator.frozen import Json
from topicbus_simulator.methods.guards import require_chat
from topicbus_simulator.params import Params
from topicbus_simulator.updates import Encoded
from topicbus_simulator.world import TAP_WINDOW_S, World

_GIFT_TYPES = (
    "unlimited_gifts",
    "limited_gifts",
    "unique_gifts",
    "premium_subscription",
    "gifts_from_channels",
)


def get_me(world: World, params: Params) -> Json:
    return wire.user(world.bot.account) | {
        "can_join_groups": True,
        "can_read_all_group_messages": not world.privacy_mode,
        "supports_inline_queries": False,
        "has_topics_enabled": world.private_topics,
        "allows_users_to_create_topics": world.private_topics,
    }


def get_updates(world: World, params: Params) -> Encoded | Awaitable[Encoded]:
    return world.bot.updates.poll(
        params.integer("offset"), params.integer("limit", 100), params.integer("timeout"), _allowed(params)
    )


def set_webhook(world: World, params: Params) -> bool:
    url, allowed = params.text("url"), _allowed(params)
    if url and not url.lower().startswith("https://"):
        raise bad_request("bad webhook: An HTTPS URL must be provided for webhook")
    if allowed is not None:
        world.bot.updates.allowed = allowed
    return _switch_webhook(world, params, url)


def delete_webhook(world: World, params: Params) -> bool:
    return _switch_webhook(world, params, "")


def get_webhook_info(world: World, params: Params) -> Json:
    updates = world.bot.updates
    info = {
        "url": updates.webhook,
        "has_custom_certificate": False,
        "pending_update_count": updates.pending(),
    }
    return info | {"allowed_updates": updates.allowed} if updates.allowed else info


def get_chat(world: World, params: Params) -> Json:
    chat = require_chat(world, params)
    info = wire.chat(chat) | {
        "accent_color_id": 0,
        "max_reaction_count": 11,
        "accepted_gift_types": dict.fromkeys(_GIFT_TYPES, False),
    }
    if pinned := chat.find(chat.pinned_id):
        info["pinned_message"] = wire.message(chat, pinned, nested=True)
    return info


def get_chat_member(world: World, params: Params) -> Json:
    chat, user_id = require_chat(world, params), params.integer("user_id")
    if user_id == world.bot.account.id:
        return wire.member(world.bot.account, chat.bot_status)
    account = world.chats[user_id].user if user_id in world.chats else None
    if account is None or (chat.is_private and account is not chat.user):
        raise bad_request("member not found")
    return wire.member(account, "creator" if account is world.owner and not chat.is_private else "member")


def set_my_commands(world: World, params: Params) -> bool:
    commands = params.json("commands", "commands") if params.text("commands") else []
    if not isinstance(commands, list) or not all(isinstance(command, dict) for command in commands):
        raise bad_request("expected an Array of BotCommand")
    if len(commands) > 100:
        raise bad_request("BOT_COMMANDS_TOO_MUCH")
    for command in commands:
        name, description = command.get("command"), command.get("description")
        if not isinstance(name, str) or not re.fullmatch(r"[a-z0-9_]{1,32}", name):
            raise bad_request("BOT_COMMAND_INVALID")
        if not isinstance(description, str) or not 1 <= len(description.strip()) <= 256:
            raise bad_request("BOT_COMMAND_DESCRIPTION_INVALID")
    kept = [{"command": command["command"], "description": command["description"]} for command in commands]
    world.bot.commands[_scope(params)] = kept
    world.changed()
    return True


def get_my_commands(world: World, params: Params) -> list[Json]:
    return world.bot.commands.get(_scope(params), [])


def delete_my_commands(world: World, params: Params) -> bool:
    world.bot.commands.pop(_scope(params), None)
    world.changed()
    return True


def answer_callback_query(world: World, params: Params) -> bool:
    tap = world.bot.taps.get(params.text("callback_query_id"))
    if tap is None or tap.answer is not None or world.clock() > tap.at + TAP_WINDOW_S:
        raise bad_request("query is too old and response timeout expired or query ID is invalid")
    if len(params.text("text")) > 200:
        raise bad_request("MESSAGE_TOO_LONG")
    tap.alert = params.flag("show_alert")
    tap.answer = params.text("text")
    world.changed()
    return True


def _allowed(params: Params) -> list[str] | None:
    """Reads `allowed_updates`. Returns None if the previous value is to be kept."""
    try:
        kinds = params.json("allowed_updates", "allowed updates") if "allowed_updates" in params else None
    except ApiError:
        return None
    if isinstance(kinds, list) and all(isinstance(kind, str) for kind in kinds):
        return [kind.lower() for kind in kinds]
    return None


def _switch_webhook(world: World, params: Params, url: str) -> bool:
    if params.flag("drop_pending_updates"):
        world.bot.updates.drop_pending()
    world.bot.updates.set_webhook(url)
    return True


def _scope(params: Params) -> str:
    scope = params.json("scope", "BotCommandScope") if params.text("scope") else {"type": "default"}
    if not isinstance(scope, dict):
        raise bad_request("BotCommandScope must be an Object")
    return json.dumps([scope, params.text("language_code")], sort_keys=True)
