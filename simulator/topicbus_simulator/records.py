"""The immutable values that the simulator stores and hands out. A change replaces the whole value."""

from dataclasses import dataclass, field
from typing import Any, Literal

from topicbus_simulator.frozen import NOTHING, Json


def _nothing() -> list[Any]:
    return NOTHING


@dataclass(frozen=True, slots=True)
class Account:
    id: int
    name: str
    username: str | None = None
    is_bot: bool = False


@dataclass(frozen=True, slots=True)
class Attachment:
    kind: Literal["document", "photo", "voice"]
    file_id: str
    name: str
    size: int
    mime_type: str
    width: int = 0
    height: int = 0
    duration_s: int = 0


@dataclass(frozen=True, slots=True)
class Topic:
    chat_id: int
    thread_id: int
    name: str
    closed: bool = False
    icon_color: int = field(default=7322096, repr=False)
    icon_custom_emoji_id: str = field(default="", repr=False)
    creator_id: int = field(default=0, repr=False)


@dataclass(frozen=True, slots=True)
class Message:
    """One message. For a photo, document or voice note, `text` and `entities` are the caption's."""

    message_id: int
    chat_id: int
    thread_id: int | None
    sender: Account = field(repr=False)
    date: int = field(repr=False)
    text: str = ""
    entities: list[Json] = field(default_factory=_nothing, hash=False)
    keyboard: list[list[Json]] = field(default_factory=_nothing, hash=False)
    reply_to: int | None = None
    quote: str | None = field(default=None, repr=False)
    edit_date: int | None = field(default=None, repr=False)
    attachment: Attachment | None = None
    media_group_id: str | None = field(default=None, repr=False)
    reacted: tuple[tuple[int, str], ...] = ()
    """Who reacted with what, as (account id, emoji)."""
    silent: bool = field(default=False, repr=False)
    pinned: bool = field(default=False, repr=False)
    editable: bool = field(default=True, repr=False)
    force_reply: Json | None = field(default=None, repr=False, hash=False, kw_only=True)
    """The `input_field_placeholder` and `selective` of the ForceReply that it was sent with."""
    reply_root: int | None = field(default=None, repr=False)
    service: Json | None = field(default=None, repr=False, hash=False)
    blocks: list[Json] | None = field(default=None, repr=False, hash=False)
    """What the Bot API gives for a rich message, in place of `text`."""
    forwarded_from: Account | None = field(default=None, repr=False)
    sticker: str | None = field(default=None, repr=False)
    """A sticker's emoji."""
    anonymous: bool = field(default=False, repr=False)
    """An admin sent it in the group's name, so the bot does not learn who."""

    @property
    def rich(self) -> bool:
        return self.blocks is not None

    @property
    def typed(self) -> bool:
        """Whether a user could have typed this message. Only such messages can be edited."""
        return not (self.rich or self.forwarded_from or self.sticker)

    @property
    def from_bot(self) -> bool:
        return self.sender.is_bot

    @property
    def edited(self) -> bool:
        return self.edit_date is not None

    @property
    def buttons(self) -> list[str]:
        return [button["text"] for row in self.keyboard for button in row]

    @property
    def reactions(self) -> list[str]:
        return [emoji for _, emoji in self.reacted]


@dataclass(frozen=True, slots=True)
class Call:
    """One Bot API request. `status` is None while it is open, and if it was never answered."""

    method: str
    params: Json = field(hash=False)
    at: float
    status: int | None = None
    error: str | None = None
