"""The parts of Telegram's updates that topicbus reads."""

from typing import Any

from msgspec import Struct, field

from topicbus_leader.model.address import Origin, Place, is_group
from topicbus_shared.base.ids import digest

WANTED = ("message", "edited_message", "message_reaction", "callback_query", "stopped_message_generation")

# These were never asked for, but may have been queued while another program used the bot.
IGNORED = frozenset({"my_chat_member", "chat_member", "channel_post"})


class TelegramUser(Struct, frozen=True):
    id: int
    is_bot: bool = False
    first_name: str = ""
    last_name: str = ""
    username: str = ""

    @property
    def label(self) -> str:
        """The user's name, with something that no other user has, since anyone can take any name."""
        unique = f"@{self.username}" if self.username else f"user {self.id}"
        name = f"{self.first_name} {self.last_name}".strip()
        return f"{name} ({unique})" if name else unique


class TelegramChat(Struct, frozen=True):
    id: int
    type: str = ""
    is_forum: bool = False


class TopicChange(Struct, frozen=True):
    name: str | None = None
    is_name_implicit: bool = False  # The user's app made the topic by itself, and named it after a message.


class Media(Struct, frozen=True):
    file_id: str
    file_size: int = 0
    file_name: str = ""
    mime_type: str = ""


class Entity(Struct, frozen=True):
    type: str = ""
    offset: int = 0  # Like `length`, in UTF-16 units.
    length: int = 0
    url: str = ""
    language: str = ""
    user: TelegramUser | None = None


class Quote(Struct, frozen=True):
    text: str
    entities: tuple[Entity, ...] = ()


class InlineButton(Struct, frozen=True):
    callback_data: str = ""


class Keyboard(Struct, frozen=True):
    inline_keyboard: tuple[tuple[InlineButton, ...], ...] = ()


class MessageContent(Struct, frozen=True, kw_only=True):
    """What a message has in common with one that it replies to."""

    message_id: int = 0
    sender: TelegramUser | None = field(name="from", default=None)
    forward_origin: dict[str, Any] | None = None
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
    animation: Media | None = None
    video_note: Media | None = None
    forum_topic_created: TopicChange | None = None


class RepliedMessage(MessageContent, frozen=True, kw_only=True):
    """A message that is replied to. One in another chat or topic has an `origin`, and no text."""

    origin: dict[str, Any] | None = None
    reply_markup: Keyboard = Keyboard()
    sticker: dict[str, Any] | None = None
    location: dict[str, Any] | None = None
    venue: dict[str, Any] | None = None
    contact: dict[str, Any] | None = None
    poll: dict[str, Any] | None = None
    checklist: dict[str, Any] | None = None
    dice: dict[str, Any] | None = None


class TelegramMessage(MessageContent, frozen=True, kw_only=True):
    message_id: int
    chat: TelegramChat
    date: int
    sender_chat: TelegramChat | None = None
    is_automatic_forward: bool = False
    message_thread_id: int | None = None
    is_topic_message: bool = False
    media_group_id: str | None = None
    quote: Quote | None = None
    reply_to_message: RepliedMessage | None = None
    external_reply: RepliedMessage | None = None
    reply_to_story: dict[str, Any] | None = None
    forum_topic_edited: TopicChange | None = None
    forum_topic_closed: TopicChange | None = None
    forum_topic_reopened: TopicChange | None = None

    @property
    def sender_id(self) -> int:
        return self.sender.id if self.sender else 0

    @property
    def replied(self) -> RepliedMessage | None:
        """The message here that it replies to. A group topic's first one stands for none."""
        replied = self.reply_to_message
        return replied if replied and replied.forum_topic_created is None else None

    @property
    def is_reply(self) -> bool:
        return bool(self.replied or self.external_reply or self.reply_to_story)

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

    @property
    def request_id(self) -> str:
        """Names what this tap asks for, so that it is done once."""
        return digest("tap", self.id)

    @property
    def reply_request(self) -> str:
        """Begins a sentence that asks whoever tapped for a reply. In a group, it must mention them."""
        if self.message is None or not is_group(self.message.chat.id):
            return "Reply to this message"
        name = f"@{self.sender.username}" if self.sender.username else self.sender.first_name
        return f"{name}: Reply to this message"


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
