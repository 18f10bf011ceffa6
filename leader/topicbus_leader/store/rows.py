"""Turning rows and JSON columns into typed records, and back."""

from typing import TypeVar

import msgspec

from topicbus_shared.db.sql import Row

T = TypeVar("T")


def from_row(row: Row, record_type: type[T]) -> T:
    """Matches columns to fields by name. 0 and 1 become booleans, and strings enums."""
    return msgspec.convert(dict(row), record_type, strict=False)


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
