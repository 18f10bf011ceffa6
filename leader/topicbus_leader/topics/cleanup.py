"""Reviewed cleanup: the user sees exactly which topics would go, and only those can."""

from msgspec.structs import replace

from topicbus_leader.model.address import Place
from topicbus_leader.store import bindings, cleanup_reviews, fences, lookup, outbox, records
from topicbus_leader.store.cleanup_reviews import Candidate
from topicbus_leader.store.fences import Fence, FencePhase
from topicbus_leader.topics import evidence, fence_ledger
from topicbus_protocol.messages import CleanupEntry, CleanupResult, CleanupReview
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.ids import digest
from topicbus_shared.config.home import Home
from topicbus_shared.db.transaction import Reader, Tx


def review(tx: Tx, home: Home, *, for_chat: bool = False) -> CleanupReview:
    """Stores which topics nothing needs. The same candidates always give the same review id."""
    candidates, offered, kept = [], [], []
    for binding in bindings.every(tx.db):
        own_name, shown_name = records.name_of(tx.db, binding.workspace_id), lookup.shown_name(tx.db, binding)
        name, slot = shown_name if for_chat else own_name, binding.slot_label
        if fence := fences.over_workspace(tx.db, binding.workspace_id):
            kept.append(CleanupEntry(name, slot, f"it is fenced ({fence.phase})"))
        elif not (found := evidence.for_binding(tx.db, home, binding)).all_clear:
            kept.append(CleanupEntry(name, slot, found.reasons))
        else:
            candidates.append(
                Candidate(binding.workspace_id, binding.revision, own_name, slot, "", shown_name)
            )
            offered.append(CleanupEntry(name, slot))
    review_id = digest("review", *((candidate.workspace_id, candidate.revision) for candidate in candidates))
    cleanup_reviews.save(tx, review_id, candidates)
    return CleanupReview(review_id, offered, kept)


def confirm(tx: Tx, home: Home, review_id: str, report_to: Place | None = None) -> None:
    """Fences each candidate that is unchanged and still clear. A repeat takes up only those it skipped."""
    latest = _latest_fences(tx.db, review_id)
    candidates = []
    for candidate in cleanup_reviews.candidates(tx.db, review_id):
        fence = latest.get(candidate.workspace_id)
        is_due = fence is None or fence.phase is FencePhase.RELEASED
        skipped_because = _start_deleting(tx, home, candidate, review_id) if is_due else None
        candidates.append(replace(candidate, blocked=skipped_because or ""))
    cleanup_reviews.save(tx, review_id, candidates)
    if report_to is not None:
        cleanup_reviews.await_result_in(tx, review_id, report_to)


def count_under_way(db: Reader, review_id: str) -> int:
    return sum(fence.is_under_way for fence in _latest_fences(db, review_id).values())


def result(db: Reader, review_id: str, *, for_chat: bool = False) -> CleanupResult:
    deleted, blocked, unknown = [], [], []
    latest = _latest_fences(db, review_id)
    was_rejected = False
    for candidate in cleanup_reviews.candidates(db, review_id):
        name = (for_chat and candidate.shown_name) or candidate.name
        fence, who = latest.get(candidate.workspace_id), (name, candidate.slot)
        if candidate.blocked or fence is None:
            blocked.append(CleanupEntry(*who, candidate.blocked))
        elif fence.phase is FencePhase.COMMITTED:
            topic_stays = fence.place and not fence.deletes_topic
            deleted.append(
                CleanupEntry(*who, "only its slot was freed; its topic stays" if topic_stays else "")
            )
        elif fence.is_active:
            unknown.append(CleanupEntry(*who, fence.detail or "it is not finished yet"))
        else:
            blocked.append(CleanupEntry(*who, fence.detail))
            was_rejected |= fence.phase is FencePhase.REJECTED
    return CleanupResult(deleted, blocked, unknown, failed=was_rejected or bool(unknown))


def resolve_unknown(tx: Tx, query: str, *, gone: bool) -> Fence:
    """Ends a deletion whose result is unknown, as the operator says. `query` is a slot, title or name."""
    unknown = [fence for fence in fences.active(tx.db) if fence.is_unknown]
    matches = [fence for fence in unknown if query.upper() == fence.slot] or [
        fence
        for fence in unknown
        if query in (fence.title, fence.workspace_id and records.name_of(tx.db, fence.workspace_id))
    ]
    if len(matches) != 1:
        raise Rejected(
            f"{query} does not name exactly one deletion with an unknown outcome. "
            "`topicbus status` lists them."
        )
    if gone:
        fence_ledger.confirm_gone(tx, matches[0].id)
    else:
        fence_ledger.reject(tx, matches[0].id, "the operator says that the topic is still there")
    return matches[0]


def results_to_post(db: Reader) -> dict[str, Place]:
    """Lists the reviews that were confirmed in the chat and have finished, each with where it was asked."""
    awaited = cleanup_reviews.awaited_results(db).items()
    return {review_id: place for review_id, place in awaited if not count_under_way(db, review_id)}


def post_result(tx: Tx, review_id: str, place: Place) -> None:
    cleanup_reviews.mark_result_posted(tx, review_id)
    outbox.post_to_place(
        tx, place, "\n".join(describe_cleanup_result(result(tx.db, review_id, for_chat=True)))
    )


def describe_cleanup_result(cleaned: CleanupResult) -> list[str]:
    groups = (("Deleted", cleaned.deleted), ("Blocked", cleaned.blocked), ("Unknown", cleaned.unknown))
    lines = [f"{word}: {describe_cleanup_entry(entry)}" for word, entries in groups for entry in entries]
    if cleaned.unknown:
        lines.append(
            "The leader keeps asking Telegram. Or look, and run `topicbus cleanup --gone SLOT` or --kept."
        )
    return lines or ["There was nothing to delete."]


def describe_cleanup_entry(entry: CleanupEntry) -> str:
    return f"{entry.slot} {entry.name}" + (f" ({entry.reason})" if entry.reason else "")


def _start_deleting(tx: Tx, home: Home, candidate: Candidate, review_id: str) -> str | None:
    """Starts deleting this topic. Returns the reason if it was skipped."""
    binding = bindings.get(tx.db, candidate.workspace_id)
    if binding is None:
        return "it has been retired already"
    if not (found := evidence.for_binding(tx.db, home, binding)).all_clear:
        return found.reasons
    if binding.revision != candidate.revision:
        return "it has changed since the review"
    if not fence_ledger.fence_binding(tx, binding, review_id, user_confirmed=True):
        return "it is being retired already"
    return None


def _latest_fences(db: Reader, review_id: str) -> dict[str | None, Fence]:
    return {fence.workspace_id: fence for fence in fences.of_operation(db, review_id)}
