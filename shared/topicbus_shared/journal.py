"""A workspace's journal: its queue of prompts, its unsent reports and its place in both streams.

The follower writes it. So does the leader, briefly, when it recovers a dead follower's work.
"""

import secrets
from collections.abc import Iterable
from pathlib import Path

import msgspec

from topicbus_protocol import codec
from topicbus_protocol.errors import ProtocolError
from topicbus_protocol.items import (
    Amend,
    Amended,
    Birth,
    Choice,
    Clear,
    Cleared,
    Configure,
    Declined,
    Dismiss,
    Ended,
    Errand,
    Hasten,
    Hastened,
    Missed,
    Outcome,
    Prompt,
    Rehome,
    Release,
    Released,
    Renew,
    Renewed,
    Report,
    Skip,
    Started,
    Stop,
    Tune,
)
from topicbus_protocol.messages import BATCH_BYTES, Batch, Position
from topicbus_shared import schema
from topicbus_shared.paths import Home
from topicbus_shared.transaction import Reader, Tx

PROMPTS = "prompts"  # Signals for Database.signal().
REPORTS = "reports"
RENEWAL = "renewal"
FILES = "files"
ERRANDS = "errands"

OF_SESSION = ""  # In place of an agent: what is remembered under it goes when the session is replaced.
_HASTENED = -(2**62)  # Added to a rank. Hastened prompts go first, in the order hastened.
_CHUNK = 500  # Prompts in one report, so that the leader's transactions stay short too.
_REMEMBERED = 100_000  # Ended prompts, in case a restored leader offers them again.

Heard = Choice | Rehome | Dismiss | Stop | Tune

SCHEMA = schema.Schema(
    application_id=0x54424A31,  # "TBJ1"
    migrations=(
        """
        CREATE TABLE journal (
            owner BLOB,
            marker TEXT NOT NULL DEFAULT '',
            renewal TEXT,
            renewal_session TEXT NOT NULL DEFAULT '',
            paused INTEGER NOT NULL DEFAULT 0,
            default_model TEXT NOT NULL DEFAULT '',
            leader_store_id TEXT NOT NULL DEFAULT '',
            void_through INTEGER NOT NULL DEFAULT 0,
            delivery_cursor INTEGER NOT NULL DEFAULT 0,
            report_head INTEGER NOT NULL DEFAULT 0,
            report_acked INTEGER NOT NULL DEFAULT 0
        );
        INSERT INTO journal DEFAULT VALUES;
        CREATE TABLE queue (seq INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, body BLOB NOT NULL,
                            running INTEGER NOT NULL DEFAULT 0, rank INTEGER NOT NULL,
                            unfetched INTEGER NOT NULL, fetch_failure TEXT NOT NULL, ending BLOB);
        CREATE INDEX queue_unfetched ON queue (rank) WHERE unfetched;
        CREATE INDEX queue_order ON queue (rank);
        CREATE INDEX queue_running ON queue (seq) WHERE running;
        CREATE TABLE ended (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, outcome TEXT NOT NULL);
        CREATE TABLE memory (key TEXT PRIMARY KEY, agent TEXT NOT NULL, value TEXT NOT NULL);
        CREATE TABLE reports (seq INTEGER PRIMARY KEY, body BLOB NOT NULL);
        CREATE TABLE errands (seq INTEGER PRIMARY KEY, body BLOB NOT NULL);

        -- The follower's git/history.py
        CREATE TABLE checkpoints (number INTEGER PRIMARY KEY AUTOINCREMENT, label TEXT NOT NULL,
                                  before TEXT NOT NULL, after TEXT, exact INTEGER NOT NULL,
                                  is_undo INTEGER NOT NULL, unseen BLOB NOT NULL, folders BLOB NOT NULL)
        """,
    ),
)


def file_in(directory: Path) -> Path:
    return directory / "journal.db"


def files_of(home: Home) -> list[Path]:
    return [path for path in map(file_in, sorted(home.workspace("").glob("*"))) if path.exists()]


def owner(db: Reader) -> Birth | None:
    stored = db.execute("SELECT owner FROM journal").fetchone()[0]
    return msgspec.json.decode(stored, type=Birth) if stored else None


def marker(db: Reader) -> str:
    return str(db.execute("SELECT marker FROM journal").fetchone()[0])


def claim(tx: Tx, birth: Birth) -> None:
    tx.db.execute("UPDATE journal SET owner = ?", (msgspec.json.encode(birth),))


def renew_marker(tx: Tx) -> str:
    """Call it only when nothing carries the old marker any more."""
    new = secrets.token_hex(16)
    tx.db.execute("UPDATE journal SET marker = ?", (new,))
    return new


def recall(db: Reader, agent: str, key: str) -> str:
    """What was remembered under this key, if it was for this agent."""
    row = db.execute("SELECT value FROM memory WHERE key = ? AND agent = ?", (key, agent)).fetchone()
    return row[0] if row else ""


def remember(tx: Tx, agent: str, key: str, value: str) -> None:
    tx.db.execute("INSERT OR REPLACE INTO memory VALUES (?, ?, ?)", (key, agent, value))


def position(db: Reader) -> Position:
    row = db.execute("SELECT leader_store_id, delivery_cursor, report_acked, report_head FROM journal")
    return Position(schema.store_id(db), *row.fetchone())


def rejoin(tx: Tx, store_id: str, report_cursor: int, void_through: int) -> None:
    """Takes the leader's word on where the streams stand, and on which prompts are in doubt."""
    tx.db.execute("UPDATE journal SET leader_store_id = ?, void_through = ?", (store_id, void_through))
    drop_reports(tx, report_cursor)
    tx.db.execute("DELETE FROM errands WHERE seq <= ?", (void_through,))
    if doubtful := tx.db.execute(
        "SELECT body FROM queue WHERE seq <= ? AND NOT running", (void_through,)
    ).fetchall():
        _give_up(tx, None, [body for (body,) in doubtful])


def admit(tx: Tx, batch: Batch) -> tuple[int, list[Heard]]:
    """Takes deliveries. Returns the new cursor, and those that only a running follower can act on."""
    cursor, void_through = tx.db.execute("SELECT delivery_cursor, void_through FROM journal").fetchone()
    heard: list[Heard] = []
    for seq, body in batch.unseen(cursor):
        cursor = seq
        try:
            delivery = codec.DELIVERIES.decode(body)
        except ProtocolError as error:
            report(tx, Declined(seq, str(error)))
            continue
        match delivery:
            case Prompt() if seq <= void_through:
                _give_up(tx, None, [bytes(body)])
            case Prompt():
                _enqueue(tx, seq, delivery, bytes(body))
            case Release():
                waiting = tx.db.execute("SELECT body FROM queue WHERE NOT running ORDER BY rank").fetchall()
                _give_up(tx, delivery.move_id, [body for (body,) in waiting])
            case Renew() if _outcome(tx.db, delivery.id):
                report(tx, Renewed(delivery.id))
            case Renew():
                tx.db.execute(
                    "UPDATE journal SET renewal = ?, renewal_session = ?", (delivery.id, delivery.session)
                )
                tx.wake(RENEWAL)
            case Clear():
                _clear(tx)
            case Configure(paused, model):
                tx.db.execute("UPDATE journal SET paused = ?, default_model = ?", (paused, model))
            case Errand():
                tx.db.execute("INSERT OR REPLACE INTO errands VALUES (?, ?)", (seq, bytes(body)))
                tx.wake(ERRANDS)
            case Stop() | Skip() | Hasten() | Amend() if _is_queued(tx.db, delivery.prompt_id, running=False):
                _steer(tx, seq, delivery)
            case Stop() if _is_queued(tx.db, delivery.prompt_id, running=True):
                heard.append(delivery)
            case Stop() | Skip() | Hasten() | Amend():
                report(tx, Missed(delivery.prompt_id))
            case _:
                heard.append(delivery)
    tx.db.execute("UPDATE journal SET delivery_cursor = ?", (cursor,))
    tx.wake(PROMPTS)  # Any of them may have changed what comes next.
    return cursor, heard


def default_model(db: Reader) -> str:
    return str(db.execute("SELECT default_model FROM journal").fetchone()[0])


def next_errand(db: Reader) -> tuple[int, Errand] | None:
    row = db.execute("SELECT seq, body FROM errands ORDER BY seq LIMIT 1").fetchone()
    return (row[0], msgspec.msgpack.decode(row[1], type=Errand)) if row else None


def end_errand(tx: Tx, seq: int, result: Report) -> None:
    tx.db.execute("DELETE FROM errands WHERE seq = ?", (seq,))
    report(tx, result)


def next_unfetched(db: Reader) -> Prompt | None:
    row = db.execute("SELECT body FROM queue WHERE unfetched ORDER BY rank LIMIT 1").fetchone()
    return msgspec.msgpack.decode(row[0], type=Prompt) if row else None


def mark_fetched(tx: Tx, prompt_id: str, failure: str) -> None:
    tx.db.execute("UPDATE queue SET unfetched = 0, fetch_failure = ? WHERE id = ?", (failure, prompt_id))
    tx.wake(PROMPTS)


def fetch_failure(db: Reader, prompt_id: str) -> str:
    return str(db.execute("SELECT fetch_failure FROM queue WHERE id = ?", (prompt_id,)).fetchone()[0])


def can_start(db: Reader) -> bool:
    """Whether a prompt waits, the first one has its files, and the queue is not paused."""
    query = (
        "SELECT unfetched OR (SELECT paused FROM journal) FROM queue WHERE NOT running ORDER BY rank LIMIT 1"
    )
    row = db.execute(query).fetchone()
    return row is not None and not row[0]


def has_running(db: Reader) -> bool:
    return db.execute("SELECT 1 FROM queue WHERE running").fetchone() is not None


def start_next(tx: Tx) -> Prompt | None:
    if not can_start(tx.db) or renewal(tx.db):
        return None
    seq, body = tx.db.execute(
        "SELECT seq, body FROM queue WHERE NOT running ORDER BY rank LIMIT 1"
    ).fetchone()
    prompt = msgspec.msgpack.decode(body, type=Prompt)
    tx.db.execute("UPDATE queue SET running = 1 WHERE seq = ?", (seq,))
    report(tx, Started(prompt.id))
    return prompt


def end(tx: Tx, ended: Ended) -> None:
    _retire(tx, ended.prompt_id, ended.outcome)
    report(tx, ended)


def keep_ending(tx: Tx, ended: Ended) -> None:
    """For a turn that is over and not yet reported. After a crash it ends so, and not as interrupted."""
    tx.db.execute("UPDATE queue SET ending = ? WHERE id = ?", (codec.encode(ended), ended.prompt_id))


def interrupt(tx: Tx, cause: str, outcome: Outcome = Outcome.INTERRUPTED) -> None:
    """Ends the turn that was running. It is never run again unasked, since agents have side effects."""
    for prompt_id, ending in tx.db.execute("SELECT id, ending FROM queue WHERE running").fetchall():
        end(
            tx,
            msgspec.msgpack.decode(ending, type=Ended) if ending else Ended(prompt_id, outcome, detail=cause),
        )


def renewal(db: Reader) -> str | None:
    """The id of a wish for a new session that has not been met yet."""
    pending: str | None = db.execute("SELECT renewal FROM journal").fetchone()[0]
    return pending


def renew(tx: Tx) -> None:
    """Meets that wish, if there is one. Call it only when nothing of the agent is left."""
    if (renewal_id := renewal(tx.db)) is None:
        return
    interrupt(tx, "Its session was replaced.", Outcome.STOPPED)
    tx.db.execute("DELETE FROM memory WHERE agent = ?", (OF_SESSION,))
    tx.db.execute("UPDATE memory SET value = (SELECT renewal_session FROM journal) WHERE key = 'session'")
    tx.db.execute("UPDATE journal SET renewal = NULL")
    _retire(tx, renewal_id, Outcome.ANSWERED)
    report(tx, Renewed(renewal_id))


def report(tx: Tx, item: Report) -> None:
    tx.db.execute("UPDATE journal SET report_head = report_head + 1")
    tx.db.execute("INSERT INTO reports SELECT report_head, ? FROM journal", (codec.encode(item),))
    tx.wake(REPORTS)


def reports(db: Reader, after: int, limit: int) -> Iterable[tuple[int, bytes]]:
    return db.execute("SELECT seq, body FROM reports WHERE seq > ? ORDER BY seq LIMIT ?", (after, limit))


def drop_reports(tx: Tx, through: int) -> None:
    tx.db.execute("DELETE FROM reports WHERE seq <= ?", (through,))
    tx.db.execute("UPDATE journal SET report_acked = max(report_acked, ?)", (through,))


def _enqueue(tx: Tx, seq: int, prompt: Prompt, body: bytes) -> None:
    prompt_id = prompt.id
    # A leader whose store was restored offers again what it does not know has ended.
    if outcome := _outcome(tx.db, prompt_id):
        report(tx, Ended(prompt_id, outcome))
    else:
        tx.db.execute(
            "INSERT OR IGNORE INTO queue VALUES (?, ?, ?, 0, ?, ?, '', NULL)",
            (seq, prompt_id, body, seq, bool(prompt.files)),
        )
        if prompt.files:
            tx.wake(FILES)


def _is_queued(db: Reader, prompt_id: str, *, running: bool) -> bool:
    return (
        db.execute("SELECT 1 FROM queue WHERE id = ? AND running = ?", (prompt_id, running)).fetchone()
        is not None
    )


def _steer(tx: Tx, seq: int, wish: Stop | Skip | Hasten | Amend) -> None:
    prompt_id = wish.prompt_id
    match wish:
        case Hasten():
            tx.db.execute("UPDATE queue SET rank = ? WHERE id = ?", (_HASTENED + seq, prompt_id))
            report(tx, Hastened(prompt_id))
        case Amend():
            stored = tx.db.execute("SELECT body FROM queue WHERE id = ?", (prompt_id,)).fetchone()[0]
            body = codec.encode(
                Prompt(prompt_id, wish.text, msgspec.msgpack.decode(stored, type=Prompt).files)
            )
            tx.db.execute("UPDATE queue SET body = ? WHERE id = ?", (body, prompt_id))
            report(tx, Amended(prompt_id, wish.text))
        case _:
            end(tx, Ended(prompt_id, Outcome.SKIPPED))


def _clear(tx: Tx) -> None:
    ids = [prompt_id for (prompt_id,) in tx.db.execute("SELECT id FROM queue WHERE NOT running")]
    for prompt_id in ids:
        _retire(tx, prompt_id, Outcome.SKIPPED)
    for start in range(0, len(ids), _CHUNK):
        report(tx, Cleared(tuple(ids[start : start + _CHUNK])))
    report(tx, Cleared((), len(ids)))


def _outcome(db: Reader, prompt_id: str) -> Outcome | None:
    row = db.execute("SELECT outcome FROM ended WHERE id = ?", (prompt_id,)).fetchone()
    return Outcome(row[0]) if row else None


def _give_up(tx: Tx, move_id: str | None, bodies: list[bytes]) -> None:
    chunk: list[Prompt] = []
    size = 0
    for body in bodies:
        if chunk and (size + len(body) > BATCH_BYTES or len(chunk) == _CHUNK):
            report(tx, Released(move_id, tuple(chunk), last=False))
            chunk, size = [], 0
        chunk.append(msgspec.msgpack.decode(body, type=Prompt))
        size += len(body)
        _retire(tx, chunk[-1].id, Outcome.PARKED)
    report(tx, Released(move_id, tuple(chunk)))


def _retire(tx: Tx, prompt_id: str, outcome: Outcome) -> None:
    tx.db.execute("DELETE FROM queue WHERE id = ?", (prompt_id,))
    row = tx.db.execute("INSERT OR REPLACE INTO ended (id, outcome) VALUES (?, ?)", (prompt_id, outcome))
    tx.db.execute("DELETE FROM ended WHERE number <= ?", ((row.lastrowid or 0) - _REMEMBERED,))
