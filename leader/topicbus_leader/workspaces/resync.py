"""Bringing a journal and the leader's store into step, also when one of them was wiped or restored."""

import logging
from enum import Enum, auto

from topicbus_leader.store import bindings, fences, followers, outbox, records
from topicbus_leader.store.followers import FollowerRecord
from topicbus_leader.turns import approvals, handoff, queue
from topicbus_protocol.items import ReplaceSession
from topicbus_protocol.messages import JournalPosition
from topicbus_shared.base.text import plural
from topicbus_shared.db import sqlite
from topicbus_shared.db.transaction import Tx

log = logging.getLogger(__name__)


class SyncState(Enum):
    IN_STEP = auto()
    JOURNAL_LOST = auto()
    STORE_LOST = auto()


def compare(link: FollowerRecord, store_id: str, journal: JournalPosition) -> SyncState:
    """Which side, if either, has forgotten something that it once confirmed."""
    if link.journal_id is not None and (
        journal.journal_id != link.journal_id
        or journal.delivery_cursor < link.delivery_acked
        or journal.report_head < link.report_cursor
    ):
        return SyncState.JOURNAL_LOST
    if (
        journal.store_id not in ("", store_id)
        # Not the head: a restored store may have numbered new deliveries since.
        or journal.delivery_cursor > link.exposed
        or journal.report_acked > link.report_cursor
    ):
        return SyncState.STORE_LOST
    return SyncState.IN_STEP


def resync(tx: Tx, workspace_id: str, journal: JournalPosition) -> None:
    """After this the streams go on from the journal's cursors. The workspace must be offline."""
    link = followers.get(tx.db, workspace_id)
    verdict = compare(link, sqlite.store_id(tx.db), journal)
    if verdict is SyncState.IN_STEP:
        followers.resume(tx, workspace_id, journal)
        return

    unsent = {prompt.id for prompt in queue.withdraw(tx, workspace_id)}
    turns = records.open_turns(tx.db, workspace_id)
    if verdict is SyncState.JOURNAL_LOST:
        # Only a prompt that never left this store is sure not to have run.
        doubtful = [turn for turn in turns if turn.id not in unsent]
        turns = [turn for turn in turns if turn.id in unsent]
        for turn in doubtful:
            queue.park(tx, turn, "its workspace's journal was wiped or restored, so it may have run already")
        approvals.expire(tx, workspace_id)
        news = "This workspace's journal was wiped or restored."
        if doubtful:
            news += f" Parked {plural(len(doubtful), 'prompt')} that may have run: see `topicbus parked`."
    else:
        # The journal knows which prompts have run, so it is offered them all and runs only the others.
        approvals.forget(tx, workspace_id)
        news = "The leader's store was wiped or restored. No prompt will run twice."

    followers.restart(tx, workspace_id, journal, void=verdict is SyncState.JOURNAL_LOST)
    queue.configure(tx, workspace_id, afresh=True)
    for turn in turns:
        followers.deliver(tx, workspace_id, turn.prompt)
    if link.renewal is not None:
        followers.deliver(tx, workspace_id, ReplaceSession(link.renewal, link.renewal_session))
    handoff.abandon(tx, workspace_id, "a store was wiped or restored midway")
    log.warning("%s: %s", bindings.label(tx.db, workspace_id), news)
    outbox.post(tx, workspace_id, f"⚠️ {news}")


def mark_as_backup(tx: Tx) -> None:
    """Marks a copy of the store as one. Whatever it has yet to do may have been done since it was taken."""
    followers.go_offline(tx)
    outbox.mark_all_sending(tx)
    for fence in fences.active(tx.db):
        fences.withdraw(tx, fence, "its store was restored, so a permit may have been issued")
    for binding in bindings.every(tx.db):
        workspace_id = binding.workspace_id
        bindings.revise(tx, workspace_id, on_exit=None, exit_due=None)
        followers.expose(tx, workspace_id)
        # Another machine's journal is not in the backup, and still knows what has run.
        if not records.workspace(tx.db, workspace_id).machine:
            for turn in records.open_turns(tx.db, workspace_id):
                queue.park(tx, turn, "it was open when the backup was taken, so it may have run since")
            followers.void_all(tx, workspace_id)
            approvals.expire(tx, workspace_id)
