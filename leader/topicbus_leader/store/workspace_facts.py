"""What each follower last said of its checkout and its agent, and the /status commands that wait for more."""

from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from topicbus_leader.model.address import Origin
from topicbus_leader.store import followers, signals
from topicbus_leader.store.rows import to_json
from topicbus_protocol.items import GitFacts, SettingsInForce, WorkspaceFacts
from topicbus_shared.db.transaction import Reader, Tx


class KnownFacts(Struct, frozen=True):
    """Each fact has the Unix time at which it was true, which is 0 if it was never reported."""

    git: GitFacts | None = None
    git_at: float = 0.0
    settings: SettingsInForce | None = None
    settings_at: float = 0.0
    agent: str = ""  # Whose settings those are.
    context_percent: int = 0
    context_at: float = 0.0
    session: str = ""  # Whose context that is.


class StatusRequest(NamedTuple):
    id: int
    workspace_id: str
    origin: Origin
    facts: WorkspaceFacts | None  # The follower's answer, once it has come.


def get(db: Reader, workspace_id: str) -> KnownFacts:
    """Reads the facts, without those of an earlier agent or session."""
    row = db.execute("SELECT body FROM workspace_facts WHERE workspace_id = ?", (workspace_id,)).fetchone()
    known = msgspec.json.decode(row[0], type=KnownFacts) if row else KnownFacts()
    process = followers.get(db, workspace_id).process
    if process and process.agent != known.agent:
        known = replace(known, settings=None, context_percent=0, agent=process.agent)
    if process and process.session != known.session:
        known = replace(known, context_percent=0, session=process.session)
    return known


def record(tx: Tx, workspace_id: str, facts: WorkspaceFacts) -> None:
    """Keeps a follower's report, and gives it to the requests that were made before its reading began."""
    known, at = get(tx.db, workspace_id), min(facts.at, tx.now)
    if facts.asked_through:
        known = replace(known, git=facts.git, git_at=at)
    if facts.settings:
        known = replace(known, settings=facts.settings, settings_at=at)
    _save(tx, workspace_id, known)
    query = "UPDATE status_requests SET facts = ? WHERE workspace_id = ? AND delivery <= ?"
    if tx.db.execute(query, (to_json(facts), workspace_id, facts.asked_through)).rowcount:
        tx.wake(signals.STATUS_REQUESTS)


def record_context(tx: Tx, workspace_id: str, percent: int) -> None:
    """Keeps how full the context is at a turn's end. 0 means that the agent did not say."""
    if percent:
        _save(tx, workspace_id, replace(get(tx.db, workspace_id), context_percent=percent, context_at=tx.now))


def add_request(tx: Tx, workspace_id: str, origin: Origin) -> None:
    """Call it right after the `AskFacts` is delivered."""
    values = (workspace_id, followers.get(tx.db, workspace_id).delivery_head, to_json(origin))
    tx.db.execute("INSERT INTO status_requests (workspace_id, delivery, origin) VALUES (?, ?, ?)", values)
    tx.wake(signals.STATUS_REQUESTS)


def requests(db: Reader) -> list[StatusRequest]:
    rows = db.execute("SELECT id, workspace_id, origin, facts FROM status_requests ORDER BY id")
    return [
        StatusRequest(
            request_id,
            workspace_id,
            msgspec.json.decode(origin, type=Origin),
            msgspec.json.decode(facts, type=WorkspaceFacts) if facts else None,
        )
        for request_id, workspace_id, origin, facts in rows
    ]


def remove_request(tx: Tx, request_id: int) -> None:
    tx.db.execute("DELETE FROM status_requests WHERE id = ?", (request_id,))


def _save(tx: Tx, workspace_id: str, known: KnownFacts) -> None:
    tx.put("workspace_facts", "workspace_id", workspace_id=workspace_id, body=to_json(known))
