"""The parts of Telegram's updates that topicbus reads."""

from typing import Any

from msgspec import Struct, field

from topicbus_leader.model.address import Origin, Place

WANTED = ("message", "edited_message", "message_reaction", "callback_query", "stopped_message_generation")

# These were never asked for, but may have been queued while another program used the bot.
IGNORED = frozenset({"my_chat_member", "chat_member", "channel_post"})


class TelegramUser(Struct, frozen=True):
    id: int


class TelegramChat(Struct, frozen=True):
    id: int
    type: str = ""
    is_forum: bool = False


class TopicChange(Struct, frozen=True):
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


class RepliedMessage(Struct, frozen=True):
    message_id: int
    text: str | None = None
    caption: str | None = None
    rich_message: dict[str, Any] | None = None
    forum_topic_created: TopicChange | None = None
    document: Media | None = None
    sender: TelegramUser | None = field(name="from", default=None)
    reply_markup: Keyboard = Keyboard()


class TelegramMessage(Struct, frozen=True):
    message_id: int
    chat: TelegramChat
    date: int
    sender: TelegramUser | None = field(name="from", default=None)
    sender_chat: TelegramChat | None = None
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
    reply_to_message: RepliedMessage | None = None
    forum_topic_created: TopicChange | None = None
    forum_topic_edited: TopicChange | None = None
    forum_topic_closed: TopicChange | None = None
    forum_topic_reopened: TopicChange | None = None

    @property
    def sender_id(self) -> int:
        return self.sender.id if self.sender else 0

    @property
    def origin(self) -> Origin:
        # A reply chain has a thread id too, but only a topic's counts.
        thread_id = self.message_thread_id if self.is_topic_message else None
        return Origin(Place(self.chat.id, thread_id), self.message_id)


class TappedMessage(Struct, frozen=True):
    """The message under a button. For an old one, Telegram gives no topic."""

    chat: TelegramChat
    message_thread_id: int | None = None
    is_topic_message: bool = False

    @property
    def place(self) -> Place:
        return Place(self.chat.id, self.message_thread_id if self.is_topic_message else None)


class CallbackQuery(Struct, frozen=True):
    id: str
    sender: TelegramUser = field(name="from")
    data: str = ""
    message: TappedMessage | None = None


class Emoji(Struct, frozen=True):
    emoji: str = ""


class Reaction(Struct, frozen=True):
    chat: TelegramChat
    message_id: int
    old_reaction: list[Emoji]
    new_reaction: list[Emoji]
    user: TelegramUser | None = None

    @property
    def added(self) -> set[str]:
        return {new.emoji for new in self.new_reaction} - {old.emoji for old in self.old_reaction}


class DraftStop(Struct, frozen=True):
    chat: TelegramChat
    draft_id: int
    message_thread_id: int | None = None


class Update(Struct, frozen=True):
    update_id: int
    message: TelegramMessage | None = None
    edited_message: TelegramMessage | None = None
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
    """Checks that a message with no text is something that a user sent, and not a service message."""
    return not _CONTENT.isdisjoint(raw_message)
