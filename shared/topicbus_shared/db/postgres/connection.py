"""A connection to PostgreSQL that takes the SQL of `db/sql.py`.

The rules:

1. No wait is endless. If the server is silent for `timeout_s`, the connection is lost.
2. A lost connection is never repaired: every later call raises `StoreLost`.
3. Inside a transaction, a statement that gives no rows waits, and travels with the next one that does.
   So its error may come from a later call, at the latest from the end of its savepoint.
4. After an error, every statement raises that error until a rollback. So a failed COMMIT is never silent.
5. Nothing outlives a transaction, neither a setting nor a prepared statement. PgBouncer needs that.

It uses psycopg's wrapper of libpq, since psycopg's own cursors have no time limit.
"""

import contextlib
import functools
import itertools
import math
import re
import select
import socket
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer
from psycopg.pq.abc import PGresult
from psycopg.types.numeric import NumericBinaryLoader

from topicbus_shared.base.errors import StoreLost
from topicbus_shared.base.text import redact
from topicbus_shared.config.store_url import hide_password, where_is

# The SQLSTATEs that blame the server, its disk, its rights or its tables, and not what was being written.
_FAULTS = ("08", "25006", "25P03", "28", "3D", "3F", "40", "42501", "42P01", "53", "55", "57", "58", "XX")
_CHANGES = ("INSERT", "UPDATE", "DELETE")
_MAX_WAITING = 500
_UNKNOWN, _BYTEA, _INT8, _TEXT, _FLOAT8 = 0, 17, 20, 25, 701  # Ids of types.
# PostgreSQL's text cannot hold NUL. It is stored as a pair that begins with a Unicode noncharacter.
_ESCAPE = "\ufdd0"


class PostgresRow(tuple[Any, ...]):
    """Its columns can be read by number or by name, as those of a `sqlite3.Row` can."""

    names: list[str]

    def __getitem__(self, column: Any) -> Any:
        return super().__getitem__(self.names.index(column) if isinstance(column, str) else column)

    def keys(self) -> list[str]:
        return self.names


class PostgresCursor:
    """One statement. Asking for its result sends it, if it still waits."""

    def __init__(self, connection: "PostgresConnection", query: str, values: Sequence[Any]) -> None:
        self._connection = connection
        self.query = _numbered(query)
        self.values = [_dump(value) for value in values]
        self.rows: Iterator[PostgresRow] = iter(())
        self.count: int | None = None

    @property
    def rowcount(self) -> int:
        if self.count is None:
            self._connection.flush()
        return self.count or 0

    @property
    def lastrowid(self) -> int:
        """Ask before the next insert."""
        return int(self._connection.execute("SELECT lastval()").fetchone()[0])

    def fetchone(self) -> Any:
        return next(self.rows, None)

    def fetchall(self) -> list[Any]:
        return list(self.rows)

    def close(self) -> None:
        self.rows = iter(())

    def __iter__(self) -> Iterator[Any]:
        return self.rows


class PostgresConnection:
    """Owns one session, and the statements that wait for its next round trip. It is not thread-safe."""

    def __init__(self, url: str, timeout_s: float) -> None:
        self.timeout_s = timeout_s
        self.round_trips = 0
        self.on_lost: Callable[[StoreLost], None] = lambda error: None
        self.where = where_is(url)
        self._lost: StoreLost | None = None
        self._failure: psycopg.Error | None = None  # What has spoilt the open transaction.
        self._waiting: list[PostgresCursor] = []
        self._waiting_changes = self._is_in_transaction = False
        hide_password(url)
        try:
            self._session = psycopg.connect(
                url,
                autocommit=True,
                connect_timeout=math.ceil(timeout_s),
                client_encoding="utf8",
                fallback_application_name="topicbus",
            )
        except psycopg.Error as error:
            raise self._explain(error) from None
        self._session.adapters.register_loader("numeric", _NumberLoader)
        self._pq = self._session.pgconn
        self._pq.enter_pipeline_mode()
        self._transformer = Transformer(self._session)
        self._socket = socket.socket(fileno=socket.dup(self._pq.socket))

    def execute(self, query: str, values: Sequence[Any] = (), /) -> PostgresCursor:
        verb = query.partition(" ")[0]
        if verb == "ROLLBACK":
            with contextlib.suppress(psycopg.Error):  # An error of what is being undone.
                self.flush()
            self._failure = None
        elif verb == "SAVEPOINT" and self._waiting_changes:
            self.flush()  # Or their error would be blamed on the savepoint's block.
        cursor = self.defer(query, values)
        self._waiting_changes |= verb in _CHANGES
        if verb == "BEGIN":
            self._is_in_transaction = True
        can_wait = verb in (*_CHANGES, "BEGIN", "SAVEPOINT") or (
            verb == "RELEASE" and not self._waiting_changes
        )
        if not (can_wait and self._is_in_transaction) or len(self._waiting) >= _MAX_WAITING:
            self.flush()
        if query in ("COMMIT", "ROLLBACK"):
            self._is_in_transaction = False
        return cursor

    def executemany(self, query: str, rows: Iterable[Sequence[Any]], /) -> None:
        for values in rows:
            self.execute(query, values)

    def defer(self, query: str, values: Sequence[Any] = ()) -> PostgresCursor:
        """Has any statement travel with the next round trip."""
        if self._lost:
            raise StoreLost(*self._lost.args)
        if self._failure:
            raise self._failure
        self._waiting.append(cursor := PostgresCursor(self, query, values))
        return cursor

    def flush(self) -> None:
        """Sends the waiting statements in one round trip. After an error, the rest of them do not run."""
        cursors, self._waiting, self._waiting_changes = self._waiting, [], False
        if not cursors:
            return
        self.round_trips += 1
        try:
            self._send(cursors)
            results = [self._receive_result() for _ in cursors]
            self._receive()  # The pipeline's end.
        except (psycopg.Error, OSError) as error:
            self._lose(error)
        for cursor, result in zip(cursors, results, strict=True):
            if result.status == pq.ExecStatus.FATAL_ERROR:
                failure = psycopg.errors.error_from_result(result)
                self._failure = failure if self._is_in_transaction else None
                raise failure
            cursor.count, cursor.rows = result.command_tuples or 0, self._load(result)

    def interrupt(self) -> None:
        """Ends a wait in another thread, by losing the connection."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._lost = self._lost or StoreLost(f"The connection to {self.where} is closed.")
        self._session.close()
        self._socket.close()

    def _send(self, cursors: list[PostgresCursor]) -> None:
        for cursor in cursors:
            types, data = [each[0] for each in cursor.values], [each[1] for each in cursor.values]
            formats = [pq.Format.BINARY] * len(data)
            self._pq.send_query_params(cursor.query, data, types, formats, pq.Format.BINARY)
        self._pq.pipeline_sync()
        while self._pq.flush():
            self._wait(select.POLLIN | select.POLLOUT)

    def _receive_result(self) -> PGresult:
        result = self._receive()
        if result is None:
            raise psycopg.OperationalError("it closed the connection")
        if result.status == pq.ExecStatus.FATAL_ERROR:
            error = psycopg.errors.error_from_result(result)
            if error.sqlstate is None or error.sqlstate.startswith(_FAULTS):
                raise error
        self._receive()  # The statement's end.
        return result

    def _receive(self) -> PGresult | None:
        while self._pq.is_busy():
            self._wait(select.POLLIN)
        return self._pq.get_result()

    def _wait(self, events: int) -> None:
        poll = select.poll()
        poll.register(self._socket, events)
        if not poll.poll(self.timeout_s * 1000):
            raise TimeoutError(f"no reply within {self.timeout_s:g} s")
        self._pq.consume_input()

    def _load(self, result: PGresult) -> Iterator[PostgresRow]:
        if not result.ntuples:
            return iter(())
        names = [(result.fname(number) or b"").decode() for number in range(result.nfields)]

        def make_row(values: Sequence[Any]) -> PostgresRow:
            row = PostgresRow(map(_unescape, values))
            row.names = names
            return row

        self._transformer.set_pgresult(result)
        return iter(self._transformer.load_rows(0, result.ntuples, make_row))

    def _lose(self, cause: Exception) -> NoReturn:
        self._lost = self._explain(cause)
        self.interrupt()  # So that the server frees this session's locks now.
        self.on_lost(self._lost)
        raise self._lost from None

    def _explain(self, cause: Exception) -> StoreLost:
        words = redact(str(cause).strip().partition("\n")[0]).rstrip(".")
        return StoreLost(f"Cannot use {self.where}: {words}. Check the database, the network and `store`.")


class _NumberLoader(NumericBinaryLoader):
    """PostgreSQL gives a sum of integers as a decimal, where SQLite gives an integer."""

    def load(self, data: Any) -> Any:
        number = super().load(data)
        return int(number) if number == int(number) else float(number)


@functools.lru_cache(maxsize=1024)
def _numbered(query: str) -> bytes:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", query).encode()


def _dump(value: object) -> tuple[int, bytes | None]:
    """Gives each value one of SQLite's four types. psycopg would make a flag a boolean, and refuse NUL."""
    match value:
        case None:
            return _UNKNOWN, None
        case str():
            return _TEXT, value.replace(_ESCAPE, f"{_ESCAPE}1").replace("\0", f"{_ESCAPE}0").encode()
        case int():
            return _INT8, value.to_bytes(8, "big", signed=True)
        case float():
            return _FLOAT8, struct.pack("!d", value)
        case _:
            return _BYTEA, bytes(memoryview(value))  # type: ignore[arg-type]


def _unescape(value: object) -> object:
    if isinstance(value, str) and _ESCAPE in value:
        return value.replace(f"{_ESCAPE}0", "\0").replace(f"{_ESCAPE}1", _ESCAPE)
    return value
