"""Decides what each update means, inside the transaction that stores it.

Routing an update alone takes about a dozen statements. So a run of plain prompts, which is what a burst
consists of, takes a batch path that needs a few in all. Both paths leave the store in the same state.
"""

import itertools
import json
from typing import Any

import msgspec

from topicbus_leader.chat import (
    access,
    addressing,
    buttons,
    group_upgrade,
    hints,
    multipart,
    pairing,
    prompt_text,
    queue_gestures,
    target,
    update_notes,
    user_input,
)
from topicbus_leader.chat.access import IgnoreReason
from topicbus_leader.model.context import LeaderContext
from topicbus_leader.model.notes import Note, NoteKind
from topicbus_leader.model.user_message import UserMessage
from topicbus_leader.store import bindings, members, message_parts, outbox, parked, signals
from topicbus_leader.telegram import topic_events, updates
from topicbus_leader.telegram.updates import CallbackQuery, TelegramMessage, Toast, Update
from topicbus_leader.turns import approvals
from topicbus_shared.base.errors import Rejected
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.transaction import Tx, is_store_fault

RawUpdate = dict[str, Any]


def route_batch(tx: Tx, batch: list[RawUpdate], context: LeaderContext) -> list[Toast]:
    """Routes updates in order. Returns the answers to any taps among them."""
    group_upgrade.record_announced(tx, context.settings, batch)
    toasts = []
    entries = [
        (raw, following, _plain_prompt(raw, following))
        for raw, following in itertools.zip_longest(batch, batch[1:])
    ]
    for is_plain, group in itertools.groupby(entries, key=lambda entry: entry[2] is not None):
        run = list(group)
        if not (is_plain and _submit_together(tx, context, [message for _, _, message in run if message])):
            toasts += [
                toast for raw, following, _ in run if (toast := route_or_park(tx, context, raw, following))
            ]
    return toasts


def route_or_park(
    tx: Tx, context: LeaderContext, raw: RawUpdate, following: RawUpdate | None = None
) -> Toast | None:
    """Routes one update. One that cannot be understood is parked, so that it blocks no other."""
    try:
        with tx.attempt():
            return route(tx, context, raw, following)
    except Exception as error:
        if is_store_fault(error):
            raise
        body = json.dumps(raw)
        parked.park(tx, parked.ParkedKind.UPDATE, None, f"not understood: {error}", body, body.encode())
        return None


def route(tx: Tx, context: LeaderContext, raw: RawUpdate, following: RawUpdate | None = None) -> Toast | None:
    """Routes one update, and raises if it cannot be understood. `following` is the next one in its batch."""
    update = msgspec.convert(raw, Update)
    if context.settings.owner is None:
        # The pairing code may have come earlier in this very batch.
        context = LeaderContext(context.home, pairing.settings_with_owner(tx.db, context.settings))
        if context.settings.owner is None and update.message and update.message.text:
            update_notes.of_message(
                tx, context.settings, update.message, "handled", "tried as the pairing code"
            )
            pairing.try_code(tx, context, update.message)
            return None
    settings = context.settings
    message = update.message
    if message and (message.text is not None or updates.has_other_content(raw["message"])):
        _route_message(tx, context, message, following)
        return None
    if update.callback_query:
        return _route_tap(tx, context, update.callback_query)
    update_notes.of_other(tx, settings, update)
    if message:
        topic_events.record_service_message(tx, message, by_bot=message.sender_id == settings.bot_id)
        if _is_implicit_topic(settings, message):
            hints.explain_implicit_topic(tx, message)
    elif update.edited_message:
        queue_gestures.handle_edit(tx, context, update.edited_message)
    elif update.message_reaction:
        queue_gestures.handle_reaction(tx, settings, update.message_reaction)
    elif update.stopped_message_generation:
        queue_gestures.handle_draft_stop(tx, settings, update.stopped_message_generation)
    elif updates.IGNORED.isdisjoint(raw):
        raise ValueError(f"an update of an unknown kind ({', '.join(raw.keys() - {'update_id'})})")
    return None


def _route_message(
    tx: Tx, context: LeaderContext, message: TelegramMessage, following: RawUpdate | None
) -> None:
    """Routes a message that someone wrote."""
    settings = context.settings
    topic_events.record_use(tx, message.origin.place)
    if reason := _check_sender(tx, settings, message):
        if reason is IgnoreReason.ANONYMOUS:
            hints.explain_anonymous(tx, message)
        update_notes.of_message(tx, settings, message, "ignored", reason)
        return
    tx.wake(signals.USER_ACTIVITY)
    try:
        with tx.attempt():
            reason = user_input.handle(
                tx, context, message, forward_follows=_forward_follows(message, following)
            )
    except Rejected as refusal:
        outbox.reply(tx, message.origin, str(refusal))
        update_notes.of_message(tx, settings, message, "refused", refused=str(refusal))
        return
    if reason:
        update_notes.of_message(tx, settings, message, "ignored", reason)
    else:
        update_notes.of_used_message(tx, settings, message)


def _check_sender(tx: Tx, settings: Settings, message: TelegramMessage) -> IgnoreReason | None:
    """Checks the sender's access. Anyone who writes in our group, allowed or not, becomes a known member."""
    settings = group_upgrade.settings_for_message(tx.db, settings, message.chat.id)
    is_our_group = message.chat.id == settings.chat_id and message.chat.type != "private"
    if is_our_group and message.sender and not access.is_anonymous(message):
        members.record(tx, message.chat.id, message.sender.id, message.sender.username)
    return access.reason_to_ignore(settings, message)


def _is_implicit_topic(settings: Settings, message: TelegramMessage) -> bool:
    """Checks for a topic that an allowed user's app made because they wrote outside any topic."""
    created = message.forum_topic_created
    is_private = message.chat.type == "private"
    return bool(created and created.is_name_implicit and is_private and settings.allows(message.sender_id))


def _route_tap(tx: Tx, context: LeaderContext, query: CallbackQuery) -> Toast | None:
    if access.allows_user(context.settings, query.sender.id, "a tap"):
        return Toast(query.id, buttons.press(tx, context, query).toast)
    tx.note(Note(NoteKind.UPDATE, "ignored", f"a tap: {IgnoreReason.NOT_ALLOWED}"))
    return Toast(query.id, "Only allowed users can answer this.") if context.settings.owner else None


def _plain_prompt(raw: RawUpdate, following: RawUpdate | None) -> TelegramMessage | None:
    """Returns the update's message if it is a short text that is no command, reply or talk."""
    try:
        message = msgspec.convert(raw.get("message"), TelegramMessage)
        is_plain = (
            (message.text or "").strip()[:1] not in ("", "/")
            and not (message.is_reply or access.is_anonymous(message) or addressing.may_be_talk(message))
            and multipart.is_complete(message)
            and not _forward_follows(message, following)
        )
    except (msgspec.ValidationError, ValueError):
        return None  # `route_or_park` parks it.
    return message if is_plain else None


def _submit_together(tx: Tx, context: LeaderContext, messages: list[TelegramMessage]) -> bool:
    """Queues plain prompts in one step. Returns False, and changes nothing, if any must be routed alone."""
    settings = context.settings
    try:
        with tx.attempt():
            places = [message.origin.place for message in messages]
            workspace_ids = {place: bindings.workspace_at(tx.db, place) or "" for place in set(places)}
            if settings.owner is None or not all(workspace_ids.values()) or message_parts.any_waiting(tx.db):
                return False
            if any(approvals.may_take_text(tx.db, workspace_id) for workspace_id in workspace_ids.values()):
                return False
            prompts = []
            for message, place in zip(messages, places, strict=True):
                if reason := _check_sender(tx, settings, message):
                    update_notes.of_message(tx, settings, message, "ignored", reason)
                else:
                    heading = prompt_text.sender_line(settings, message)
                    text = prompt_text.compose(message, reply_picks_workspace=False, heading=heading)
                    prompt = UserMessage(
                        prompt_text.prompt_id(message, settings.bot_id), text, message.origin
                    )
                    prompts.append((workspace_ids[place], prompt))
            if prompts:
                target.submit(tx, prompts)
                tx.wake(signals.USER_ACTIVITY)
    except Exception as error:
        if is_store_fault(error):
            raise
        return False
    return True


def _forward_follows(message: TelegramMessage, following: RawUpdate | None) -> bool:
    """Checks whether the next update is a forward that this message comments on.

    A comment can come before its forward. They are joined if they arrive together, but never waited for.
    """
    match following:
        case {"message": {"forward_origin": _, "date": int(date)} as other}:
            return date - message.date <= 1 and other.get("message_thread_id") == message.message_thread_id
        case _:
            return False
