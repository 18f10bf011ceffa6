"""The queue in a journal: which prompts wait, which one runs, and how each ended.

Every change commits with the report that tells the leader of it. The order is `queue_order`'s.
"""

import secrets
from typing import assert_never

import msgspec
from msgspec.structs import replace

from topicbus_protocol import codec, items, queue_order
from topicbus_protocol.items import Ended, Prompt, TurnOutcome
from topicbus_protocol.messages import BATCH_BYTES
from topicbus_shared.db.transaction import Reader, Tx
from topicbus_shared.journal import memory, reports, signals, spending

_PROMPTS_PER_REPORT = 500  # Keeps the leader's transactions short.
_JOINED = 2  # As `running`: the prompt has been handed to the running turn, whose own row has 1.
_UNASKED_KEY = "allowed unasked"  # In the journal's memory, with the turn's id as its scope.
_ENDINGS_KEPT = 100_000  # A restored leader may deliver an ended prompt again, and it must not run twice.

_PlainChange = items.StopTurn | items.SkipPrompt | items.MoveAhead | items.EditPrompt


def enqueue(tx: Tx, seq: int, prompt: Prompt, body: bytes) -> None:
    """Adds a delivered prompt. For one that has ended before, it only reports that ending again."""
    if outcome := _outcome_of(tx.db, prompt.id):
        reports.add(tx, Ended(prompt.id, outcome))
        return
    tx.db.execute(
        "INSERT OR IGNORE INTO queue VALUES (?, ?, ?, 0, ?, ?, '', NULL)",
        (seq, prompt.id, body, queue_order.rank(seq, moved_at=None), bool(prompt.files)),
    )
    if prompt.files:
        tx.wake(signals.FILES)


def next_unfetched(db: Reader) -> Prompt | None:
    """Reads the first prompt whose files have yet to be fetched from the leader."""
    row = db.execute("SELECT body FROM queue WHERE unfetched ORDER BY rank, seq LIMIT 1").fetchone()
    return _decode(row[0]) if row else None


def mark_fetched(tx: Tx, prompt_id: str, failure: str) -> None:
    """Lets the prompt start. With a `failure`, its turn fails with those words."""
    tx.db.execute("UPDATE queue SET unfetched = 0, fetch_failure = ? WHERE id = ?", (failure, prompt_id))
    tx.wake(signals.PROMPTS)


def fetch_failure(db: Reader, prompt_id: str) -> str:
    return str(db.execute("SELECT fetch_failure FROM queue WHERE id = ?", (prompt_id,)).fetchone()[0])


def can_start(db: Reader) -> bool:
    """Checks that a prompt waits, that the first one has its files, and that the queue is not paused."""
    first = "FROM queue WHERE NOT running ORDER BY rank, seq LIMIT 1"
    query = f"SELECT unfetched OR (SELECT paused FROM journal) {first}"
    row = db.execute(query).fetchone()
    return row is not None and not row[0]


def has_running(db: Reader) -> bool:
    return db.execute("SELECT 1 FROM queue WHERE running").fetchone() is not None


def is_running(db: Reader, prompt_id: str) -> bool:
    return db.execute("SELECT 1 FROM queue WHERE id = ? AND running = 1", (prompt_id,)).fetchone() is not None


def start_next(tx: Tx) -> Prompt | None:
    """Marks the first waiting prompt as running, if it can start."""
    if not can_start(tx.db) or pending_replacement(tx.db):
        return None
    row = tx.db.execute("SELECT seq, body FROM queue WHERE NOT running ORDER BY rank, seq LIMIT 1").fetchone()
    prompt = _decode(row["body"])
    tx.db.execute("UPDATE queue SET running = 1 WHERE seq = ?", (row["seq"],))
    reports.add(tx, items.Started(prompt.id))
    return prompt


def start_self_started(tx: Tx) -> Prompt:
    """Records a running turn for work that the agent began by itself. A paused queue cannot prevent that."""
    prompt = Prompt(items.SELF_STARTED_PREFIX + secrets.token_hex(8), items.SELF_STARTED_TEXT)
    # Deliveries are numbered from 1, and only one turn runs at a time, so number 0 is free.
    tx.db.execute("INSERT INTO queue VALUES (0, ?, ?, 1, 0, 0, '', NULL)", (prompt.id, codec.encode(prompt)))
    reports.add(tx, items.Started(prompt.id))
    return prompt


def waiting_prompt(db: Reader, prompt_id: str) -> Prompt | None:
    row = db.execute("SELECT body FROM queue WHERE id = ? AND NOT running", (prompt_id,)).fetchone()
    return _decode(row[0]) if row else None


def is_unfetched(db: Reader, prompt_id: str) -> bool:
    return db.execute("SELECT 1 FROM queue WHERE id = ? AND unfetched", (prompt_id,)).fetchone() is not None


def join(tx: Tx, prompt: Prompt) -> bool:
    """Marks a prompt as handed to the running turn. Returns False if it no longer waits, or was edited."""
    if waiting_prompt(tx.db, prompt.id) != prompt:
        return False
    tx.db.execute("UPDATE queue SET running = ? WHERE id = ?", (_JOINED, prompt.id))
    return True


def unjoin(tx: Tx, prompt_id: str) -> None:
    """Lets a prompt wait again. Call it only if the agent has said that it did not take it."""
    tx.db.execute("UPDATE queue SET running = 0 WHERE id = ?", (prompt_id,))


def end(tx: Tx, ended: Ended) -> None:
    """Ends a prompt. If its turn was running, the prompts that joined that turn end with it."""
    joined = []
    if is_running(tx.db, ended.prompt_id):
        joined = tx.db.execute("SELECT id FROM queue WHERE running = ?", (_JOINED,)).fetchall()
        ended = spending.charge(tx, ended)
    if unasked := _unasked_count(tx.db, ended.prompt_id):
        detail = f"{ended.detail}\n{items.unasked_remark(unasked)}".lstrip("\n")
        ended = replace(ended, detail=detail, allowed_unasked=unasked)
    for ending in (ended, *(Ended(prompt_id, ended.outcome) for (prompt_id,) in joined)):
        _remove(tx, ending.prompt_id, ending.outcome)
        reports.add(tx, ending)


def count_unasked(tx: Tx, prompt_id: str) -> None:
    """Counts a request that was allowed without asking. Whoever ends the turn reports how many were."""
    memory.remember(tx, prompt_id, _UNASKED_KEY, str(_unasked_count(tx.db, prompt_id) + 1))


def save_ending(tx: Tx, ended: Ended) -> None:
    """Stores how a turn ended before that is reported, so that a crash does not make it interrupted."""
    tx.db.execute("UPDATE queue SET ending = ? WHERE id = ?", (codec.encode(ended), ended.prompt_id))


def save_stop(tx: Tx, prompt_id: str) -> None:
    """Stores that the running turn is to stop, so that after a crash nothing continues it unasked."""
    stopped = codec.encode(Ended(prompt_id, TurnOutcome.STOPPED))
    tx.db.execute("UPDATE queue SET ending = ? WHERE id = ? AND ending IS NULL", (stopped, prompt_id))


def interrupt(tx: Tx, cause: str, outcome: TurnOutcome = TurnOutcome.INTERRUPTED) -> None:
    """Ends the turn that was running. It is never run again unasked, since agents have side effects."""
    for prompt_id, saved in tx.db.execute("SELECT id, ending FROM queue WHERE running = 1").fetchall():
        end(
            tx,
            msgspec.msgpack.decode(saved, type=Ended) if saved else Ended(prompt_id, outcome, detail=cause),
        )


def change(tx: Tx, seq: int, queue_change: _PlainChange) -> None:
    """Skips, moves or edits a waiting prompt. If it no longer waits, this reports `TooLate`."""
    prompt_id = queue_change.prompt_id
    row = tx.db.execute("SELECT * FROM queue WHERE id = ? AND NOT running", (prompt_id,)).fetchone()
    if row is None:
        reports.add(tx, items.TooLate(prompt_id))
        return
    match queue_change:
        case items.StopTurn() | items.SkipPrompt():
            end(tx, Ended(prompt_id, TurnOutcome.SKIPPED))
        case items.MoveAhead() if queue_order.is_moved(row["rank"]):
            reports.add(tx, items.Notice("That prompt was moved ahead already, so it keeps its place."))
        case items.MoveAhead():
            rank = queue_order.rank(row["seq"], moved_at=seq)
            tx.db.execute("UPDATE queue SET rank = ? WHERE id = ?", (rank, prompt_id))
            reports.add(tx, items.MovedAhead(prompt_id))
        case items.EditPrompt(_, text):
            body = codec.encode(Prompt(prompt_id, text, _decode(row["body"]).files))
            tx.db.execute("UPDATE queue SET body = ? WHERE id = ?", (body, prompt_id))
            reports.add(tx, items.PromptEdited(prompt_id, text))
        case _:
            assert_never(queue_change)


def move_to_front(tx: Tx, prompt_id: str) -> None:
    """Makes a prompt the next to run. If it has started already, that is as good."""
    rank = queue_order.rank(0, moved_at=queue_order.FRONT)
    if tx.db.execute("UPDATE queue SET rank = ? WHERE id = ? AND NOT running", (rank, prompt_id)).rowcount:
        reports.add(tx, items.MovedAhead(prompt_id, to_front=True))


def clear(tx: Tx) -> None:
    """Skips every waiting prompt."""
    ids = [prompt_id for (prompt_id,) in tx.db.execute("SELECT id FROM queue WHERE NOT running")]
    for prompt_id in ids:
        _remove(tx, prompt_id, TurnOutcome.SKIPPED)
    for start in range(0, len(ids), _PROMPTS_PER_REPORT):
        reports.add(tx, items.QueueCleared(tuple(ids[start : start + _PROMPTS_PER_REPORT])))
    reports.add(tx, items.QueueCleared((), len(ids)))


def waiting_through(db: Reader, seq: int) -> list[bytes]:
    """Reads the waiting prompts that were delivered at or below number `seq`, encoded and in queue order."""
    query = "SELECT body FROM queue WHERE NOT running AND seq <= ? ORDER BY rank, seq"
    return [body for (body,) in db.execute(query, (seq,))]


def release(tx: Tx, handoff_id: str | None, bodies: list[bytes]) -> None:
    """Gives these encoded prompts back to the leader, unrun. Without a handoff, the leader parks them."""
    prompts: list[Prompt] = []
    size = 0
    for body in bodies:
        if prompts and (size + len(body) > BATCH_BYTES or len(prompts) == _PROMPTS_PER_REPORT):
            reports.add(tx, items.PromptsReleased(handoff_id, tuple(prompts), last=False))
            prompts, size = [], 0
        prompts.append(_decode(body))
        size += len(body)
        _remove(tx, prompts[-1].id, TurnOutcome.PARKED)
    reports.add(tx, items.PromptsReleased(handoff_id, tuple(prompts)))


def ask_for_replacement(tx: Tx, replacement: items.ReplaceSession) -> None:
    """Stores that the session is to be replaced. No prompt starts until `replace_session` has done it."""
    if _outcome_of(tx.db, replacement.id):  # A restored leader asks again for one that is done.
        reports.add(tx, items.SessionReplaced(replacement.id))
        return
    query = "UPDATE journal SET renewal = ?, renewal_session = ?"
    tx.db.execute(query, (replacement.id, replacement.session))
    tx.wake(signals.SESSION_REPLACEMENT)


def pending_replacement(db: Reader) -> items.ReplaceSession | None:
    replacement_id, session = db.execute("SELECT renewal, renewal_session FROM journal").fetchone()
    return None if replacement_id is None else items.ReplaceSession(replacement_id, session)


def replace_session(tx: Tx) -> None:
    """Carries out the pending replacement, if any. Call it only once the agent's processes have ended."""
    if (replacement := pending_replacement(tx.db)) is None:
        return
    interrupt(tx, "Its session was replaced.", TurnOutcome.STOPPED)
    memory.switch_session(tx, replacement.session)
    tx.db.execute("UPDATE journal SET renewal = NULL")
    # The `ended` table remembers finished replacements too. The outcome is only a filler.
    _remember_ending(tx, replacement.id, TurnOutcome.ANSWERED)
    reports.add(tx, items.SessionReplaced(replacement.id))


def _unasked_count(db: Reader, prompt_id: str) -> int:
    return int(memory.recall(db, prompt_id, _UNASKED_KEY) or 0)


def _decode(body: bytes) -> Prompt:
    # These are the leader's own bytes, so they are read as leniently as when they came.
    prompt = codec.DELIVERIES.decode(body)
    assert isinstance(prompt, Prompt)
    return prompt


def _outcome_of(db: Reader, prompt_id: str) -> TurnOutcome | None:
    row = db.execute("SELECT outcome FROM ended WHERE id = ?", (prompt_id,)).fetchone()
    return TurnOutcome(row[0]) if row else None


def _remove(tx: Tx, prompt_id: str, outcome: TurnOutcome) -> None:
    tx.db.execute("DELETE FROM queue WHERE id = ?", (prompt_id,))
    _remember_ending(tx, prompt_id, outcome)


def _remember_ending(tx: Tx, item_id: str, outcome: TurnOutcome) -> None:
    row = tx.db.execute("INSERT OR REPLACE INTO ended (id, outcome) VALUES (?, ?)", (item_id, outcome))
    tx.db.execute("DELETE FROM ended WHERE number <= ?", ((row.lastrowid or 0) - _ENDINGS_KEPT,))
