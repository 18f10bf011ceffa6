"""The queue in a journal: which prompts wait, which one runs, and how each ended."""

import msgspec

from topicbus_protocol import codec
from topicbus_protocol.items import (
    Amend,
    Amended,
    Cleared,
    Ended,
    Hasten,
    Hastened,
    Outcome,
    Prompt,
    Released,
    Renewed,
    Skip,
    Started,
    Stop,
)
from topicbus_protocol.messages import BATCH_BYTES
from topicbus_shared import journal
from topicbus_shared.transaction import Reader, Tx

_HASTENED = -(2**62)  # Added to a rank. Hastened prompts go first, in the order hastened.
_CHUNK = 500  # Prompts in one report, so that the leader's transactions stay short too.
_REMEMBERED = 100_000  # Ended prompts, in case a restored leader offers them again.


def next_unfetched(db: Reader) -> Prompt | None:
    row = db.execute("SELECT body FROM queue WHERE unfetched ORDER BY rank LIMIT 1").fetchone()
    return msgspec.msgpack.decode(row[0], type=Prompt) if row else None


def mark_fetched(tx: Tx, prompt_id: str, failure: str) -> None:
    tx.db.execute("UPDATE queue SET unfetched = 0, fetch_failure = ? WHERE id = ?", (failure, prompt_id))
    tx.wake(journal.PROMPTS)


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
    journal.report(tx, Started(prompt.id))
    return prompt


def end(tx: Tx, ended: Ended) -> None:
    _retire(tx, ended.prompt_id, ended.outcome)
    journal.report(tx, ended)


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
    tx.db.execute("DELETE FROM memory WHERE agent = ?", (journal.OF_SESSION,))
    tx.db.execute("UPDATE memory SET value = (SELECT renewal_session FROM journal) WHERE key = 'session'")
    tx.db.execute("UPDATE journal SET renewal = NULL")
    _retire(tx, renewal_id, Outcome.ANSWERED)
    journal.report(tx, Renewed(renewal_id))


def enqueue(tx: Tx, seq: int, prompt: Prompt, body: bytes) -> None:
    prompt_id = prompt.id
    # A leader whose store was restored offers again what it does not know has ended.
    if outcome := outcome_of(tx.db, prompt_id):
        journal.report(tx, Ended(prompt_id, outcome))
    else:
        tx.db.execute(
            "INSERT OR IGNORE INTO queue VALUES (?, ?, ?, 0, ?, ?, '', NULL)",
            (seq, prompt_id, body, seq, bool(prompt.files)),
        )
        if prompt.files:
            tx.wake(journal.FILES)


def is_queued(db: Reader, prompt_id: str, *, running: bool) -> bool:
    return (
        db.execute("SELECT 1 FROM queue WHERE id = ? AND running = ?", (prompt_id, running)).fetchone()
        is not None
    )


def steer(tx: Tx, seq: int, wish: Stop | Skip | Hasten | Amend) -> None:
    prompt_id = wish.prompt_id
    match wish:
        case Hasten():
            tx.db.execute("UPDATE queue SET rank = ? WHERE id = ?", (_HASTENED + seq, prompt_id))
            journal.report(tx, Hastened(prompt_id))
        case Amend():
            stored = tx.db.execute("SELECT body FROM queue WHERE id = ?", (prompt_id,)).fetchone()[0]
            body = codec.encode(
                Prompt(prompt_id, wish.text, msgspec.msgpack.decode(stored, type=Prompt).files)
            )
            tx.db.execute("UPDATE queue SET body = ? WHERE id = ?", (body, prompt_id))
            journal.report(tx, Amended(prompt_id, wish.text))
        case _:
            end(tx, Ended(prompt_id, Outcome.SKIPPED))


def clear(tx: Tx) -> None:
    ids = [prompt_id for (prompt_id,) in tx.db.execute("SELECT id FROM queue WHERE NOT running")]
    for prompt_id in ids:
        _retire(tx, prompt_id, Outcome.SKIPPED)
    for start in range(0, len(ids), _CHUNK):
        journal.report(tx, Cleared(tuple(ids[start : start + _CHUNK])))
    journal.report(tx, Cleared((), len(ids)))


def outcome_of(db: Reader, prompt_id: str) -> Outcome | None:
    row = db.execute("SELECT outcome FROM ended WHERE id = ?", (prompt_id,)).fetchone()
    return Outcome(row[0]) if row else None


def give_up(tx: Tx, move_id: str | None, bodies: list[bytes]) -> None:
    chunk: list[Prompt] = []
    size = 0
    for body in bodies:
        if chunk and (size + len(body) > BATCH_BYTES or len(chunk) == _CHUNK):
            journal.report(tx, Released(move_id, tuple(chunk), last=False))
            chunk, size = [], 0
        chunk.append(msgspec.msgpack.decode(body, type=Prompt))
        size += len(body)
        _retire(tx, chunk[-1].id, Outcome.PARKED)
    journal.report(tx, Released(move_id, tuple(chunk)))


def _retire(tx: Tx, prompt_id: str, outcome: Outcome) -> None:
    tx.db.execute("DELETE FROM queue WHERE id = ?", (prompt_id,))
    row = tx.db.execute("INSERT OR REPLACE INTO ended (id, outcome) VALUES (?, ?)", (prompt_id, outcome))
    tx.db.execute("DELETE FROM ended WHERE number <= ?", ((row.lastrowid or 0) - _REMEMBERED,))
