"""The parts of Telegram's updates that topicbus reads."""

from typing import Any

from msgspec import Struct, field

from topicbus_leader.telegram.places import Origin, Place

WANTED = ("message", "edited_message", "message_reaction", "callback_query", "stopped_message_generation")

# Telegram filters when it queues an update, so these can be left from another program's settings.
IGNORED = frozenset({"my_chat_member", "chat_member", "channel_post"})


class User(Struct, frozen=True):
    id: int


class Chat(Struct, frozen=True):
    id: int
    type: str = ""
    is_forum: bool = False


class TopicNews(Struct, frozen=True):
    name: str | None = None


class Media(Struct, frozen=True):
    file_id: str
    file_size: int = 0
    file_name: str = ""
    mime_type: str = ""


class Entity(Struct, frozen=True):
    url: str = ""


class Quote(Struct, frozen=True):
    text: str


class InlineButton(Struct, frozen=True):
    callback_data: str = ""


class Keyboard(Struct, frozen=True):
    inline_keyboard: tuple[tuple[InlineButton, ...], ...] = ()


class Replied(Struct, frozen=True):
    message_id: int
    text: str | None = None
    caption: str | None = None
    rich_message: dict[str, Any] | None = None
    forum_topic_created: TopicNews | None = None
    document: Media | None = None
    sender: User | None = field(name="from", default=None)
    reply_markup: Keyboard = Keyboard()


class Message(Struct, frozen=True):
    message_id: int
    chat: Chat
    date: int
    sender: User | None = field(name="from", default=None)
    sender_chat: Chat | None = None
    message_thread_id: int | None = None
    is_topic_message: bool = False
    text: str | None = None
    caption: str | None = None
    entities: tuple[Entity, ...] = ()
    caption_entities: tuple[Entity, ...] = ()
    rich_message: dict[str, Any] | None = None
    photo: tuple[Media, ...] = ()
    voice: Media | None = None
    document: Media | None = None
    audio: Media | None = None
    video: Media | None = None
    media_group_id: str | None = None
    forward_origin: dict[str, Any] | None = None
    quote: Quote | None = None
    reply_to_message: Replied | None = None
    forum_topic_created: TopicNews | None = None
    forum_topic_edited: TopicNews | None = None
    forum_topic_closed: TopicNews | None = None
    forum_topic_reopened: TopicNews | None = None

    @property
    def sender_id(self) -> int:
        return self.sender.id if self.sender else 0

    @property
    def origin(self) -> Origin:
        # A reply chain has a thread id too, but only a topic's counts.
        thread_id = self.message_thread_id if self.is_topic_message else None
        return Origin(Place(self.chat.id, thread_id), self.message_id)


class Tapped(Struct, frozen=True):
    """The message under a button. For an old one, Telegram gives no topic."""

    chat: Chat
    message_thread_id: int | None = None
    is_topic_message: bool = False

    @property
    def place(self) -> Place:
        return Place(self.chat.id, self.message_thread_id if self.is_topic_message else None)


class CallbackQuery(Struct, frozen=True):
    id: str
    sender: User = field(name="from")
    data: str = ""
    message: Tapped | None = None


class Emoji(Struct, frozen=True):
    emoji: str = ""


class Reaction(Struct, frozen=True):
    chat: Chat
    message_id: int
    old_reaction: list[Emoji]
    new_reaction: list[Emoji]
    user: User | None = None

    @property
    def added(self) -> set[str]:
        return {each.emoji for each in self.new_reaction} - {each.emoji for each in self.old_reaction}


class DraftStop(Struct, frozen=True):
    chat: Chat
    draft_id: int
    message_thread_id: int | None = None


class Update(Struct, frozen=True):
    update_id: int
    message: Message | None = None
    edited_message: Message | None = None
    message_reaction: Reaction | None = None
    callback_query: CallbackQuery | None = None
    stopped_message_generation: DraftStop | None = None


class Toast(Struct, frozen=True):
    """The short answer to a tap. It is worthless after some seconds, so it is not stored."""

    query_id: str
    text: str


_CONTENT = frozenset(
    {"photo", "document", "voice", "audio", "video", "video_note", "animation", "sticker", "rich_message"}
    | {"location", "venue", "contact", "poll", "dice", "story", "checklist"}
)


def has_other_content(raw_message: dict[str, Any]) -> bool:
    """Whether a message with no text is something that a user sent, and not a service message."""
    return not _CONTENT.isdisjoint(raw_message)
