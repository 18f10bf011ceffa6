"""Reviewed cleanup: the user sees exactly which topics would go, and only those can."""

import msgspec

from topicbus_leader.model.address import Place
from topicbus_leader.store import bindings, fences, outbox
from topicbus_leader.store.fences import Fence, FencePhase
from topicbus_leader.topics import evidence, fence_ledger
from topicbus_protocol.messages import CleanupEntry, CleanupResult, CleanupReview
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.ids import digest
from topicbus_shared.config.home import Home
from topicbus_shared.db.transaction import Reader, Tx


class _Candidate(msgspec.Struct, frozen=True):
    workspace_id: str
    revision: int
    name: str
    slot: str
    blocked: str = ""  # Why the last confirmation passed it over.


def review(tx: Tx, home: Home) -> CleanupReview:
    candidates, kept = [], []
    for binding in bindings.every(tx.db):
        name = bindings.label(tx.db, binding.workspace_id)
        fence = fences.over_workspace(tx.db, binding.workspace_id)
        if (
            why := f"it is fenced ({fence.phase})"
            if fence
            else evidence.for_binding(tx.db, home, binding).why
        ):
            kept.append(CleanupEntry(name, binding.letter, why))
        else:
            candidates.append(_Candidate(binding.workspace_id, binding.revision, name, binding.letter))
    review_id = digest("review", *((each.workspace_id, each.revision) for each in candidates))
    _save(tx, review_id, candidates)
    return CleanupReview(review_id, [CleanupEntry(each.name, each.slot) for each in candidates], kept)


def confirm(tx: Tx, home: Home, review_id: str, report_to: Place | None = None) -> None:
    """Fences each candidate that is unchanged and still clear. Again, it takes up only those passed over."""
    latest = _fences(tx.db, review_id)
    candidates = []
    for candidate in _load(tx.db, review_id):
        fence = latest.get(candidate.workspace_id)
        is_due = fence is None or fence.phase == FencePhase.RELEASED
        blocked = _fence(tx, home, candidate, review_id) if is_due else ""
        candidates.append(msgspec.structs.replace(candidate, blocked=blocked))
    _save(tx, review_id, candidates)
    if report_to is not None:
        query = "UPDATE reviews SET report_to = ? WHERE id = ?"
        tx.db.execute(query, (msgspec.json.encode(report_to).decode(), review_id))
        tx.wake(bindings.SIGNAL)


def unfinished(db: Reader, review_id: str) -> int:
    return sum(not fence.is_at_rest for fence in _fences(db, review_id).values())


def result(db: Reader, review_id: str) -> CleanupResult:
    cleaned = CleanupResult([], [], [])
    latest = _fences(db, review_id)
    failed = False
    for each in _load(db, review_id):
        fence = latest.get(each.workspace_id)
        if each.blocked or fence is None:
            cleaned.blocked.append(CleanupEntry(each.name, each.slot, each.blocked))
        elif fence.phase == FencePhase.COMMITTED:
            stays = "only its slot was freed; its topic stays" if fence.place and not fence.deletes else ""
            cleaned.deleted.append(CleanupEntry(each.name, each.slot, stays))
        elif fence.is_active:
            cleaned.unknown.append(
                CleanupEntry(each.name, each.slot, fence.detail or "it is not finished yet")
            )
        else:
            cleaned.blocked.append(CleanupEntry(each.name, each.slot, fence.detail))
            failed |= fence.phase == FencePhase.REJECTED
    return msgspec.structs.replace(cleaned, failed=failed or bool(cleaned.unknown))


def settle(tx: Tx, said: str, *, gone: bool) -> Fence:
    """Takes the operator's word on a deletion whose outcome is unknown."""
    unknown = [fence for fence in fences.active(tx.db) if fence.is_unknown]
    named = [fence for fence in unknown if said.upper() == fence.slot] or [
        fence
        for fence in unknown
        if said in (fence.title, fence.workspace_id and bindings.label(tx.db, fence.workspace_id))
    ]
    if len(named) != 1:
        raise Rejected(
            f"{said} has no one deletion with an unknown outcome. `topicbus status` lists the slots."
        )
    if gone:
        fence_ledger.saw_gone(tx, named[0].id)
    else:
        fence_ledger.reject(tx, named[0].id, "the operator says that the topic is still there")
    return named[0]


def reportable(db: Reader) -> list[str]:
    """Reviews confirmed in the chat whose result is ready."""
    awaited = db.execute("SELECT id FROM reviews WHERE report_to IS NOT NULL").fetchall()
    return [review_id for (review_id,) in awaited if not unfinished(db, review_id)]


def report(tx: Tx, review_id: str) -> None:
    stored = tx.db.execute("SELECT report_to FROM reviews WHERE id = ?", (review_id,)).fetchone()[0]
    tx.db.execute("UPDATE reviews SET report_to = NULL WHERE id = ?", (review_id,))
    outbox.tell(
        tx,
        msgspec.json.decode(stored, type=Place),
        "\n".join(describe_cleanup_result(result(tx.db, review_id))),
    )


def describe_cleanup_result(cleaned: CleanupResult) -> list[str]:
    groups = (("Deleted", cleaned.deleted), ("Blocked", cleaned.blocked), ("Unknown", cleaned.unknown))
    lines = [f"{word}: {describe_cleanup_entry(each)}" for word, listed in groups for each in listed]
    if cleaned.unknown:
        lines.append(
            "The leader keeps asking Telegram. Or look, and run `topicbus cleanup --gone SLOT` or --kept."
        )
    return lines or ["There was nothing to delete."]


def describe_cleanup_entry(listed: CleanupEntry) -> str:
    return f"{listed.slot} {listed.name}" + (f" ({listed.reason})" if listed.reason else "")


def prune(tx: Tx, before: float) -> None:
    tx.db.execute("DELETE FROM reviews WHERE at < ? AND report_to IS NULL", (before,))


def _fence(tx: Tx, home: Home, candidate: _Candidate, review_id: str) -> str:
    """Returns why not, if not."""
    binding = bindings.get(tx.db, candidate.workspace_id)
    if binding is None:
        return "it has been retired already"
    if why := evidence.for_binding(tx.db, home, binding).why:
        return why
    if binding.revision != candidate.revision:
        return "it has changed since the review"
    return (
        ""
        if fence_ledger.fence_binding(tx, binding, review_id, asked=True)
        else "it is being retired already"
    )


def _fences(db: Reader, review_id: str) -> dict[str | None, Fence]:
    return {fence.workspace_id: fence for fence in fences.of_operation(db, review_id)}


def _load(db: Reader, review_id: str) -> list[_Candidate]:
    row = db.execute("SELECT candidates FROM reviews WHERE id = ?", (review_id,)).fetchone()
    if row is None:
        raise Rejected(f"There is no review {review_id}. `topicbus cleanup` makes one.")
    return msgspec.json.decode(row[0], type=list[_Candidate])


def _save(tx: Tx, review_id: str, candidates: list[_Candidate]) -> None:
    tx.db.execute(
        "INSERT INTO reviews (id, at, candidates) VALUES (?, ?, ?) "
        "ON CONFLICT (id) DO UPDATE SET at = excluded.at, candidates = excluded.candidates",
        (review_id, tx.now, msgspec.json.encode(candidates).decode()),
    )
