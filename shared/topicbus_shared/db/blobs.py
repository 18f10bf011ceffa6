"""Large values in a table `blobs (id, data)`, which each engine reads and writes in its own way."""

import sqlite3
from typing import BinaryIO

from topicbus_shared.db.sql import Reader

PIECE_BYTES = 256 * 1024


def add(db: Reader, data: bytes) -> int:
    return db.execute("INSERT INTO blobs (data) VALUES (?)", (data,)).lastrowid or 0


def add_file(db: Reader, file: BinaryIO, size: int) -> int:
    """Stores an open file of `size` bytes, from its start. Only SQLite can take it piece by piece."""
    file.seek(0)
    if not isinstance(db, sqlite3.Connection):
        return add(db, file.read())
    blob_id = db.execute("INSERT INTO blobs (data) VALUES (zeroblob(?))", (size,)).lastrowid or 0
    with db.blobopen("blobs", "data", blob_id) as blob:
        while piece := file.read(PIECE_BYTES):
            blob.write(piece)
    return blob_id


def read_piece(db: Reader, blob_id: int, start: int) -> bytes:
    if isinstance(db, sqlite3.Connection):  # Its `substr` would load the whole value.
        with db.blobopen("blobs", "data", blob_id, readonly=True) as blob:
            blob.seek(start)
            return blob.read(PIECE_BYTES)
    query = "SELECT substr(data, CAST(? AS INTEGER), CAST(? AS INTEGER)) FROM blobs WHERE id = ?"
    return bytes(db.execute(query, (start + 1, PIECE_BYTES, blob_id)).fetchone()[0])
