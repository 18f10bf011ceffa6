"""Decides what each update means, inside the transaction that stores it."""

import itertools
import json
import logging
import re
from typing import Any

import msgspec

from topicbus_leader.chat import buttons, multipart, pairing, prompt_text, reply_input, slash_commands, target
from topicbus_leader.model.address import Place
from topicbus_leader.model.context import LeaderContext
from topicbus_leader.model.state import TurnRecord, TurnState
from topicbus_leader.model.user_message import UserMessage
from topicbus_leader.store import (
    bindings,
    bot_state,
    dialogs,
    message_index,
    message_parts,
    outbox,
    parked,
    preview_messages,
    records,
    unrouted,
)
from topicbus_leader.telegram import topic_events, updates
from topicbus_leader.telegram.updates import (
    CallbackQuery,
    DraftStop,
    Reaction,
    TelegramMessage,
    Toast,
    Update,
)
from topicbus_leader.turns import approvals, queue_control
from topicbus_protocol.items import EditPrompt, MoveAhead, SkipPrompt, StopTurn
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.ids import digest
from topicbus_shared.db.transaction import Reader, Tx, is_store_fault

log = logging.getLogger(__name__)


class Router:
    def __init__(self, site: LeaderContext) -> None:
        self._site = site
        self.settings = site.settings

    def route_all(self, tx: Tx, batch: list[dict[str, Any]]) -> list[Toast]:
        """In order. A run of plain prompts takes a few statements in all, where each alone takes a dozen."""
        toasts = []
        read = [
            (raw, after, self._plain(raw, after)) for raw, after in itertools.zip_longest(batch, batch[1:])
        ]
        for is_plain, group in itertools.groupby(read, key=lambda each: each[2] is not None):
            run = list(group)
            if not is_plain or not self._submit_all(tx, [prompt for _, _, prompt in run if prompt]):
                toasts += [toast for raw, after, _ in run if (toast := self.route(tx, raw, after))]
        return toasts

    def route(self, tx: Tx, raw: dict[str, Any], following: dict[str, Any] | None = None) -> Toast | None:
        """Never fails over what an update holds: one that cannot be understood is parked."""
        try:
            with tx.attempt():
                return self._understand(tx, raw, following)
        except Exception as error:
            if is_store_fault(error):
                raise
            body = json.dumps(raw)
            parked.park(tx, parked.ParkedKind.UPDATE, None, f"not understood: {error}", body, body.encode())
            return None

    def _plain(self, raw: dict[str, Any], following: dict[str, Any] | None) -> UserMessage | None:
        """The prompt, if this is an allowed user's short text that is no command and replies to nothing."""
        try:
            message = msgspec.convert(raw.get("message"), TelegramMessage)
            text, replied = message.text or "", message.reply_to_message
            if (
                self.settings.allows(message.sender_id)
                and message.chat.id == self.settings.chat_id
                and text.strip()[:1] not in ("", "/")
                # In a group, a topic's message that replies to nothing names the topic's first.
                and (replied is None or replied.forum_topic_created is not None)
                and multipart.is_whole(message)
                and not _is_forward_after(message, following)
            ):
                return UserMessage(
                    self._id_of(message), prompt_text.compose(message, replies_address=False), message.origin
                )
        except (msgspec.ValidationError, ValueError):
            pass  # `route` parks it.
        return None

    def _submit_all(self, tx: Tx, prompts: list[UserMessage]) -> bool:
        """Returns False, and changes nothing, unless each is simply a prompt in a workspace's topic."""
        try:
            with tx.attempt():
                owners = {
                    place: bindings.owner_of(tx.db, place) or ""
                    for place in {each.origin.place for each in prompts}
                }
                if not all(owners.values()) or message_parts.any_wait(tx.db):
                    return False
                target.submit(tx, [(owners[each.origin.place], each) for each in prompts])
        except Exception as error:
            if is_store_fault(error):
                raise
            return False
        tx.wake(outbox.USER_SPOKE)
        return True

    def _understand(self, tx: Tx, raw: dict[str, Any], following: dict[str, Any] | None) -> Toast | None:
        update = msgspec.convert(raw, Update)
        if self.settings.owner is None:
            # What follows the code in the same batch is already the owner's.
            if (paired := pairing.with_owner(tx.db, self.settings)).owner:
                return Router(LeaderContext(self._site.home, paired))._understand(tx, raw, following)
            if update.message and update.message.text:
                pairing.take(tx, self._site, update.message)
                return None
        if update.callback_query:
            return self._on_tap(tx, update.callback_query)
        if update.message:
            self._on_message(tx, update.message, updates.has_other_content(raw["message"]), following)
        elif update.edited_message:
            self._on_edit(tx, update.edited_message)
        elif update.message_reaction:
            self._on_reaction(tx, update.message_reaction)
        elif update.stopped_message_generation:
            self._on_draft_stop(tx, update.stopped_message_generation)
        elif updates.IGNORED.isdisjoint(raw):
            raise ValueError(f"an update of an unknown kind ({', '.join(raw.keys() - {'update_id'})})")
        return None

    def _on_message(
        self, tx: Tx, message: TelegramMessage, has_other_content: bool, following: dict[str, Any] | None
    ) -> None:
        sender_id = message.sender_id
        if message.text is None and not has_other_content:
            topic_events.observe(tx, message, by_bot=sender_id == self.settings.bot_id)
            return
        topic_events.note_use(tx, message.origin.place)
        if not self.settings.allows(sender_id):
            log.info("Ignored a message from user %d, who is not `owner` or in `allowed_users`", sender_id)
        elif message.chat.id != self.settings.chat_id and message.chat.type != "private":
            log.info("Ignored a message in chat %d, which is not `chat`", message.chat.id)
        else:
            tx.wake(outbox.USER_SPOKE)
            try:
                with tx.attempt():
                    self._on_content(tx, message, _is_forward_after(message, following))
            except Rejected as refusal:
                outbox.reply(tx, message.origin, str(refusal))

    def _on_content(self, tx: Tx, message: TelegramMessage, forward_follows: bool) -> None:
        origin, request_id = message.origin, self._id_of(message)
        workspace_id = target.workspace_for(tx.db, message, self.settings.bot_id)
        # A forwarded command is somebody else's words.
        command = (
            slash_commands.parse(message.text) if message.text and message.forward_origin is None else None
        )
        if command and command.rest and multipart.is_rest_of_paste(tx.db, message):
            command = None
        if command and not command.is_for(bot_state.username(tx.db)):
            return
        if command and command.name in slash_commands.HANDLERS:
            multipart.finish(tx, origin.place, message.sender_id)
            slash_commands.HANDLERS[command.name](
                tx, slash_commands.Invocation(self._site, request_id, origin, workspace_id, command.rest)
            )
            return
        self._on_prompt(
            tx, message, workspace_id, is_command=command is not None, forward_follows=forward_follows
        )

    def _on_prompt(
        self,
        tx: Tx,
        message: TelegramMessage,
        workspace_id: str | None,
        *,
        is_command: bool,
        forward_follows: bool,
    ) -> None:
        words = prompt_text.words(message)
        # The agent's own command goes as the agent knows it.
        text = re.sub(r"^(/\w+)@\w+", r"\1", words) if is_command else self._compose(tx, message)
        try:
            files = prompt_text.files(message, self.settings.max_download_mb)
        except Rejected as refusal:
            if message.media_group_id is None:
                raise
            outbox.reply(tx, message.origin, str(refusal))  # The album goes on, and keeps this one's caption.
            files, text = (), f"{text}\n\n[{refusal}]".strip()
        if not files and not words.strip() and message.media_group_id is None:
            raise Rejected(
                "Only text, photos, files and voice notes reach the agent, so this was not passed on."
            )
        piece = UserMessage(self._id_of(message), text, message.origin, files)
        key, is_text = _question_of(tx.db, message), not files and message.media_group_id is None
        if key and reply_input.take_reply(tx, self.settings, piece, key, words if is_text else None):
            return
        if key and approvals.takes_reply(tx.db, key):
            if not is_text:
                raise Rejected("Answer this question in text or with a button. Nothing was passed on.")
            if not multipart.is_rest_of_paste(tx.db, message):
                multipart.finish(tx, piece.origin.place, message.sender_id)
            piece, forward_follows = UserMessage(piece.id, words, piece.origin, answers=key), False
        multipart.take(tx, message, piece, workspace_id, forward_follows=forward_follows)

    def _compose(self, tx: Tx, message: TelegramMessage) -> str:
        return prompt_text.compose(message, replies_address=not bot_state.has_topics(tx.db))

    def _id_of(self, message: TelegramMessage) -> str:
        """From the message and not the update, so that it is the same however often it is fetched.

        It starts with the time, so that new ids share the last page of each index and a commit writes few.
        """
        unique = digest(self.settings.bot_id, message.chat.id, message.message_id, message.date)[:8]
        return f"{message.date % 2**32:08x}{message.message_id % 2**16:04x}{unique}"

    def _on_edit(self, tx: Tx, message: TelegramMessage) -> None:
        if message.sender is None or not self.settings.allows(message.sender.id):
            return
        multipart.finish(tx, message.origin.place, message.sender.id)
        text = self._compose(tx, message)
        if unrouted.amend(tx, UserMessage(self._id_of(message), text, message.origin)):
            return
        turn_id = message_index.turn_of(tx.db, message.chat.id, message.message_id) or ""
        if (turn := queue_control.current(tx.db, turn_id)) is None:
            command = slash_commands.parse(message.text or "")
            is_ours = (
                command
                and command.name in slash_commands.HANDLERS
                and command.is_for(bot_state.username(tx.db))
            )
            if message.chat.id == self.settings.chat_id and (is_ours or _question_of(tx.db, message)):
                outbox.reply(tx, message.origin, "An edit changes only a waiting prompt. Send it again.")
            return
        if turn.state is TurnState.WAITING and message_index.pieces_of(tx.db, turn_id) > 1:
            told = "An edit cannot change a prompt of several messages. React with 👎 and send it again."
            outbox.reply(tx, message.origin, told)
        else:
            _steer(tx, turn, EditPrompt(turn.id, text))

    def _on_draft_stop(self, tx: Tx, stop: DraftStop) -> None:
        """Drafts exist only in a private chat, whose id is its user's."""
        workspace_id = bindings.owner_of(tx.db, Place(stop.chat.id, stop.message_thread_id))
        if workspace_id is not None and self.settings.allows(stop.chat.id):
            for turn in records.open_turns(tx.db, workspace_id, limit=1):
                if preview_messages.draft_id(turn.id) == stop.draft_id:
                    _steer(tx, turn, StopTurn(turn.id))

    def _on_reaction(self, tx: Tx, reaction: Reaction) -> None:
        if reaction.user is None or not self.settings.allows(reaction.user.id):
            return
        turn = queue_control.current(
            tx.db, message_index.turn_of(tx.db, reaction.chat.id, reaction.message_id) or ""
        )
        if turn is not None and "👎" in reaction.added:
            _steer(tx, turn, SkipPrompt(turn.id))
        elif turn is not None and "👍" in reaction.added:
            _steer(tx, turn, MoveAhead(turn.id))

    def _on_tap(self, tx: Tx, query: CallbackQuery) -> Toast | None:
        if not self.settings.allows(query.sender.id):
            log.info("Ignored a tap from user %d, who is not `owner` or in `allowed_users`", query.sender.id)
            return Toast(query.id, "Only allowed users can answer this.") if self.settings.owner else None
        return Toast(query.id, buttons.press(tx, self._site, query))


def _question_of(db: Reader, message: TelegramMessage) -> str | None:
    """The key of the question that this replies to."""
    if (replied := message.reply_to_message) is None:
        return None
    # A copy whose sending had an unknown outcome is on no record, but its buttons name the question.
    for button in itertools.chain.from_iterable(replied.reply_markup.inline_keyboard):
        match button.callback_data.split(":"):
            case [approvals.BUTTON | dialogs.BUTTON, key, *_]:
                return key
    return message_index.ref_of(db, message.chat.id, replied.message_id)


def _is_forward_after(message: TelegramMessage, following: dict[str, Any] | None) -> bool:
    """A forward's comment can come first. It is joined if both arrive together, and never waited for."""
    match following:
        case {"message": {"forward_origin": _, "date": int(date)} as other}:
            return date - message.date <= 1 and other.get("message_thread_id") == message.message_thread_id
    return False


def _steer(tx: Tx, turn: TurnRecord, wish: StopTurn | EditPrompt | SkipPrompt | MoveAhead) -> None:
    try:
        queue_control.wish(tx, turn, wish)
    except Rejected as refusal:
        if turn.origin is not None:
            outbox.reply(tx, turn.origin, str(refusal))
