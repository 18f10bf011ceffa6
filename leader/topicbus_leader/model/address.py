"""Addresses in Telegram."""

from msgspec import Struct


class Place(Struct, frozen=True):
    chat_id: int
    thread_id: int | None  # None outside any topic, and in a group's General topic.


class Origin(Struct, frozen=True):
    """A user's message."""

    place: Place
    message_id: int
