"""What a person can do in a Telegram client. What no client would allow raises ValueError."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from topicbus_simulator import rich, wire
from topicbus_simulator.chats import Chat
from topicbus_simulator.frozen import Json, freeze
from topicbus_simulator.records import Account, Attachment, Message, Topic
from topicbus_simulator.text import typed_entities
from topicbus_simulator.world import Tap, World, clean_topic_name

_GENERAL = 1


class User:
    """Acts as one person in Telegram. A `chat_id` of None means their private chat with the bot."""

    def __init__(self, world: World, account: Account) -> None:
        self.id = account.id
        self.name = account.name
        self._world = world
        self._account = account

    def __repr__(self) -> str:
        return f"User(id={self.id}, name={self.name!r})"

    def set_username(self, username: str | None) -> None:
        """Sets the name by which others mention this user, without its @. None removes it."""
        if username is not None and not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{3,31}", username):
            raise ValueError("a username is 4 to 32 letters, digits and underscores")
        with self._world.lock:
            renamed = replace(self._account, username=username)
            if self._world.owner is self._account:
                self._world.owner = renamed
            self._account = self._world.chat(self.id).user = renamed

    def say(
        self,
        text: str,
        chat_id: int | None = None,
        thread_id: int | None = None,
        reply_to: Message | int | None = None,
        *,
        quote: str | None = None,
        entities: Sequence[Json] = (),
        anonymous: bool = False,
    ) -> Message:
        """Sends a text message exactly as given: it is neither trimmed nor split.

        `entities` is its formatting, in the Bot API's form. With `anonymous`, an admin posts as the group.
        """
        if not text:
            raise ValueError("a message needs text")
        return self._post(
            text, chat_id, thread_id, reply_to, quote=quote, entities=entities, anonymous=anonymous
        )

    def send_document(
        self,
        name: str,
        data: bytes,
        caption: str | None = None,
        chat_id: int | None = None,
        thread_id: int | None = None,
        reply_to: Message | int | None = None,
        *,
        media_group_id: str | None = None,
        mime_type: str | None = None,
        entities: Sequence[Json] = (),
    ) -> Message:
        with self._world.lock:
            document = self._world.files.add_document(name, data, mime_type)
            return self._post(caption, chat_id, thread_id, reply_to, document, media_group_id, entities)

    def send_photo(
        self,
        data: bytes,
        caption: str | None = None,
        chat_id: int | None = None,
        thread_id: int | None = None,
        reply_to: Message | int | None = None,
        *,
        media_group_id: str | None = None,
        entities: Sequence[Json] = (),
    ) -> Message:
        with self._world.lock:
            photo = self._world.files.add_photo(data)
            return self._post(caption, chat_id, thread_id, reply_to, photo, media_group_id, entities)

    def send_voice(
        self,
        data: bytes = b"OggS",
        caption: str | None = None,
        chat_id: int | None = None,
        thread_id: int | None = None,
        reply_to: Message | int | None = None,
        *,
        duration: int = 1,
    ) -> Message:
        with self._world.lock:
            return self._post(
                caption, chat_id, thread_id, reply_to, self._world.files.add_voice(data, duration)
            )

    def forward(
        self,
        text: str,
        from_name: str = "Ada",
        chat_id: int | None = None,
        thread_id: int | None = None,
        *,
        entities: Sequence[Json] = (),
    ) -> Message:
        """Forwards someone else's message. Its author gets a new id each time, even with the same name."""
        if not text or not from_name:
            raise ValueError("a forward needs text and an author")
        with self._world.lock:
            author = self._world.new_account(from_name)
            return self._post(text, chat_id, thread_id, None, entities=entities, forwarded_from=author)

    def send_rich(
        self, blocks: list[Json], chat_id: int | None = None, thread_id: int | None = None
    ) -> Message:
        """Sends a rich message, unchecked. The bot gets no `text`, but the returned `Message` has one."""
        if not blocks:
            raise ValueError("a rich message needs blocks")
        return self._post(rich.plain_text(blocks), chat_id, thread_id, None, blocks=freeze(blocks))

    def send_sticker(self, chat_id: int | None = None, thread_id: int | None = None) -> Message:
        return self._post(None, chat_id, thread_id, None, sticker="👍")

    def stop_draft(self, chat_id: int | None = None, thread_id: int | None = None) -> None:
        """Presses the stop button on the bot's draft."""
        with self._world.lock:
            chat = self._writable(chat_id)
            thread = chat.threads.get(thread_id)
            draft = thread.live_draft(self._world.clock()) if thread else None
            if not (thread and draft and draft.can_stop):
                raise ValueError("there is no draft to stop")
            thread.draft = replace(draft, can_stop=False) if draft.keep_on_stop else None
            stop: Json = {"chat": wire.chat(chat), "draft_id": draft.id}
            if thread_id is not None:
                stop["message_thread_id"] = thread_id
            self._world.bot.updates.offer("stopped_message_generation", stop)
            self._world.changed()

    def edit(self, message: Message, text: str, *, entities: Sequence[Json] = ()) -> Message:
        with self._world.lock:
            chat, current = self._current(message)
            if current.sender.id != self.id:
                raise ValueError("a user can edit only their own messages")
            if not current.typed:
                raise ValueError("a forward, a sticker or a rich message cannot be edited")
            entities, now = typed_entities(text, entities), int(self._world.clock())
            if (text, entities) == (current.text, current.entities):
                return current
            edited = self._world.update(chat, replace(current, text=text, entities=entities, edit_date=now))
            self._world.announce("edited_message", chat, edited)
            return edited

    def delete(self, message: Message) -> None:
        """Deletes a message. As in Telegram, the bot gets no update about it."""
        with self._world.lock:
            self._current(message)[0].remove(message.message_id)
            self._world.changed()

    def react(self, message: Message, emoji: str | None) -> Message:
        """Sets this user's reaction to a message. None removes it."""
        with self._world.lock:
            chat, current = self._current(message)
            old = dict(current.reacted).get(self.id)
            if old != emoji and (chat.is_private or chat.bot_is_admin):
                change = {
                    "chat": wire.chat(chat),
                    "message_id": current.message_id,
                    "user": wire.user(self._account),
                    "date": int(self._world.clock()),
                    "old_reaction": wire.reactions(old),
                    "new_reaction": wire.reactions(emoji),
                }
                self._world.bot.updates.offer("message_reaction", change)
            return self._world.react(chat, current, self._account, emoji)

    def tap(self, message: Message, label: str) -> Tap:
        """Presses a button as this snapshot shows it, even if the message has changed or gone since."""
        for button in (button for row in message.keyboard for button in row):
            if button["text"] == label and "callback_data" in button:
                return self.tap_data(message, button["callback_data"])
        raise ValueError(f"no callback button {label!r} among {message.buttons}")

    def tap_data(self, message: Message, data: str) -> Tap:
        """Sends any callback data for a message, as a modified client can."""
        with self._world.lock:
            chat, tap = self._world.chat(message.chat_id), self._world.open_tap()
            current = chat.find(message.message_id)
            gone = {"chat": wire.chat(chat), "message_id": message.message_id, "date": 0}
            query = {
                "id": tap.id,
                "from": wire.user(self._account),
                "message": wire.message(chat, current) if current else gone,
                "chat_instance": str(abs(chat.id)),
                "data": data,
            }
            if message.sender is self._world.bot.account:
                self._world.bot.updates.offer("callback_query", query)
            return tap

    def create_topic(self, name: str, chat_id: int | None = None, *, implicit: bool = False) -> Topic:
        """Creates a topic. `implicit` says that the client made its name up from the first message."""
        with self._world.lock:
            chat = self._writable(chat_id)
            if not self._world.has_topics(chat):
                raise ValueError(f"chat {chat.id} has no topics")
            chat.started = True
            if implicit:
                return self._world.create_topic(chat, self._account, _name(name), is_name_implicit=True)
            return self._world.create_topic(chat, self._account, _name(name))

    def rename_topic(self, topic: Topic, name: str) -> Topic:
        with self._world.lock:
            current, name = self._live(topic), _name(name)
            if name == current.name:
                return current
            return self._world.change_topic(
                replace(current, name=name), self._account, "edited", {"name": name}
            )

    def close_topic(self, topic: Topic) -> Topic:
        return self._set_closed(topic, True)

    def reopen_topic(self, topic: Topic) -> Topic:
        return self._set_closed(topic, False)

    def delete_topic(self, topic: Topic) -> None:
        """Deletes a topic and its messages. As in Telegram, the bot gets no update about it."""
        with self._world.lock:
            self._world.delete_topic(self._live(topic))

    def block_bot(self) -> None:
        with self._world.lock:
            self._world.set_bot_status(self._world.chat(self.id), self._account, "kicked")

    def unblock_bot(self) -> None:
        with self._world.lock:
            self._world.set_bot_status(self._world.chat(self.id), self._account, "member")

    def _post(
        self,
        text: str | None,
        chat_id: int | None,
        thread_id: int | None,
        reply_to: Message | int | None,
        attachment: Attachment | None = None,
        media_group_id: str | None = None,
        entities: Sequence[Json] = (),
        **content: Any,
    ) -> Message:
        if isinstance(reply_to, Message):
            chat_id = reply_to.chat_id if chat_id is None else chat_id
            thread_id = reply_to.thread_id if thread_id is None else thread_id
            reply_to = reply_to.message_id
        with self._world.lock:
            chat = self._writable(chat_id)
            thread_id = None if chat.is_forum and thread_id == _GENERAL else thread_id
            if thread_id not in chat.threads:
                raise ValueError(f"chat {chat.id} has no topic {thread_id}")
            if reply_to is not None and chat.find(reply_to) is None:
                raise ValueError(f"chat {chat.id} has no message {reply_to}")
            if content.get("anonymous") and chat.is_private:
                raise ValueError("only a group's admin can post anonymously")
            chat.started = True
            return self._world.post(
                chat,
                thread_id,
                self._account,
                text=text or "",
                entities=typed_entities("" if "blocks" in content else text or "", entities),
                reply_to=reply_to,
                attachment=attachment,
                media_group_id=media_group_id,
                **content,
            )

    def _set_closed(self, topic: Topic, closed: bool) -> Topic:
        with self._world.lock:
            current = self._live(topic)
            if self._world.chat(topic.chat_id).is_private:
                raise ValueError("topics in a private chat cannot be closed or reopened")
            if current.closed == closed:
                return current
            return self._world.set_topic_closed(current, self._account, closed)

    def _visible(self, chat_id: int | None) -> Chat:
        chat = self._world.chat(self.id if chat_id is None else chat_id)
        if chat.is_private and chat.id != self.id:
            raise ValueError(f"chat {chat.id} is another user's private chat")
        return chat

    def _writable(self, chat_id: int | None) -> Chat:
        chat = self._visible(chat_id)
        if chat.is_private and chat.bot_status == "kicked":
            raise ValueError(f"{self.name} has blocked the bot")
        if chat.is_basic and chat.migrated_to is not None:
            raise ValueError(f"chat {chat.id} has become the supergroup {chat.migrated_to}")
        return chat

    def _current(self, message: Message) -> tuple[Chat, Message]:
        chat = self._visible(message.chat_id)
        if (current := chat.find(message.message_id)) is None:
            raise ValueError(f"message {message.message_id} was deleted")
        return chat, current

    def _live(self, topic: Topic) -> Topic:
        if (current := self._visible(topic.chat_id).topic(topic.thread_id)) is None:
            raise ValueError(f"topic {topic.name!r} was deleted")
        return current


def _name(name: str) -> str:
    if not (name := clean_topic_name(name)):
        raise ValueError("a topic needs a name")
    return name
