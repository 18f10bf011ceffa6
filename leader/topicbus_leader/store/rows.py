"""Turning rows and JSON columns into typed records, and back."""

import sqlite3
from typing import TypeVar

import msgspec

T = TypeVar("T")


def from_row(row: sqlite3.Row, record_type: type[T]) -> T:
    """Matches columns to fields by name. SQLite's 0 and 1 become booleans, and its strings enums."""
    return msgspec.convert(dict(row), record_type, strict=False)


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
