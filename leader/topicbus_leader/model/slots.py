"""Slots: the short labels A…Z, AA…ZZ."""

from collections.abc import Container
from string import ascii_uppercase


def slot_label(slot: int) -> str:
    first, last = divmod(slot, 26)
    return (ascii_uppercase[first - 1] if first else "") + ascii_uppercase[last]


def lowest_free(taken: Container[int], max_slots: int) -> int | None:
    return next((slot for slot in range(max_slots) if slot not in taken), None)
