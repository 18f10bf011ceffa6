"""Addresses: of a topic or an attached terminal, and of a user's message."""

from msgspec import Struct

_TERMINALS = 0  # Telegram has no chat with this id.


class Place(Struct, frozen=True):
    """A chat, and perhaps a topic in it."""

    chat_id: int
    thread_id: int | None  # None outside any topic, and in a group's General topic.

    @property
    def is_terminal(self) -> bool:
        return self.chat_id == _TERMINALS


class Origin(Struct, frozen=True):
    """Where a user's message is, so that the bot can reply to it."""

    place: Place
    message_id: int


def terminal_place(terminal: int) -> Place:
    """Gives an attached terminal an address, so that the chat's handlers can reply to it."""
    return Place(_TERMINALS, terminal)


def is_group(chat_id: int) -> bool:
    """Tells a group from a private chat, whose id is its user's. Only a group can close topics."""
    return chat_id < 0


def is_basic_group(chat_id: int) -> bool:
    """Tells a basic group, which Telegram may upgrade, from a supergroup, whose id is below -10**12."""
    return -(10**12) < chat_id < 0
