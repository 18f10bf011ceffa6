"""A user's message, read and ready to become a prompt."""

from msgspec import Struct, field

from topicbus_leader.model.address import Origin
from topicbus_protocol.items import PromptFile


class UserMessage(Struct, frozen=True):
    id: str  # It becomes the turn's id.
    text: str
    origin: Origin
    files: tuple[PromptFile, ...] = ()
    # The Telegram ids of the later parts, if it was joined from several messages.
    later_message_ids: tuple[int, ...] = field(name="also", default=())
    # The approval that it replies to. It becomes a prompt only if that approval has closed.
    approval_id: str | None = field(name="answers", default=None)
