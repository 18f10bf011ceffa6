"""A user's message, read and ready to become a prompt."""

import msgspec

from topicbus_leader.model.address import Origin
from topicbus_protocol.items import PromptFile


class UserMessage(msgspec.Struct, frozen=True):
    id: str
    text: str
    origin: Origin
    files: tuple[PromptFile, ...] = ()
    also: tuple[int, ...] = ()  # The ids of the further messages that it was joined from.
    answers: str | None = None  # The key of an agent's question. It is a prompt only if that has closed.
