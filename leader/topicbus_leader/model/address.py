"""Addresses in Telegram: of a topic, and of a user's message."""

from msgspec import Struct


class Place(Struct, frozen=True):
    """A chat, and perhaps a topic in it."""

    chat_id: int
    thread_id: int | None  # None outside any topic, and in a group's General topic.


class Origin(Struct, frozen=True):
    """Where a user's message is, so that the bot can reply to it."""

    place: Place
    message_id: int


def is_group(chat_id: int) -> bool:
    """Tells a group from a private chat, whose id is its user's. Only a group can close topics."""
    return chat_id < 0


def is_basic_group(chat_id: int) -> bool:
    """Tells a basic group, which Telegram may upgrade, from a supergroup, whose id is below -10**12."""
    return -(10**12) < chat_id < 0
