"""Resync: bringing a journal and the leader's store into step, at every registration and recovery.

Each of the two streams numbers its items, and its receiver commits a cursor before it acknowledges. So
neither side can be behind what it once acknowledged, unless its file was wiped or restored. `compare` looks
for that, and there are three cases:

- In step. Both streams carry on from the receivers' cursors, and whatever is resent is passed over.
- The journal was lost. Nobody knows any more which of its prompts ran, so they are parked. Only a prompt
  that never left the leader's store is sure not to have run, and is delivered again.
- The store was lost. The journal still knows which prompts ran, so every open one is delivered again, and
  the journal runs only those that it has not.

After a loss the leader adopts the journal's numbers. Only its own store changes, in one commit.
"""

import logging
from enum import Enum, auto
from typing import assert_never

from topicbus_leader.store import bindings, fences, followers, outbox, records
from topicbus_leader.store.followers import FollowerRecord
from topicbus_leader.turns import approvals, handoff, pauses, queue, queue_changes
from topicbus_leader.turns.races import race_start, race_steps
from topicbus_leader.turns.schedules import runs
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


def compare(follower: FollowerRecord, store_id: str, journal: JournalPosition) -> SyncState:
    """Finds which side, if either, has forgotten something that it once acknowledged."""
    if follower.journal_id is not None and (
        journal.journal_id != follower.journal_id
        or journal.delivery_cursor < follower.delivery_acked
        or journal.report_head < follower.report_cursor
    ):
        return SyncState.JOURNAL_LOST
    if (
        journal.store_id not in ("", store_id)
        # Not `delivery_head`: a restored store may have given the same numbers to new deliveries.
        or journal.delivery_cursor > follower.maybe_sent
        or journal.report_acked > follower.report_cursor
    ):
        return SyncState.STORE_LOST
    return SyncState.IN_STEP


def resync(tx: Tx, workspace_id: str, journal: JournalPosition) -> None:
    """Takes the workspace offline, and prepares both streams to carry on from the journal's cursors."""
    followers.go_offline(tx, workspace_id)
    follower = followers.get(tx.db, workspace_id)
    match state := compare(follower, sqlite.store_id(tx.db), journal):
        case SyncState.IN_STEP:
            followers.resume_streams(tx, workspace_id, journal)
            return
        case SyncState.JOURNAL_LOST:
            notice = _restart_with_lost_journal(tx, workspace_id, journal)
        case SyncState.STORE_LOST:
            notice = _restart_with_lost_store(tx, workspace_id, journal)
        case _:
            assert_never(state)
    if follower.replacement_id is not None:
        followers.deliver(
            tx, workspace_id, ReplaceSession(follower.replacement_id, follower.replacement_session)
        )
    handoff.abandon(tx, workspace_id, "a store was wiped or restored midway")
    race_steps.abandon(tx, workspace_id)
    log.warning("%s: %s", records.name_of(tx.db, workspace_id), notice)
    outbox.post(tx, workspace_id, f"⚠️ {notice}")


def mark_as_backup(tx: Tx, scope: str = "") -> None:
    """Prepares a copy of the store for being restored. Whatever it has yet to do may be done by then.

    `scope` is that of the home whose journals are in the backup.
    """
    followers.go_offline(tx)
    outbox.mark_all_sending(tx)
    pauses.forget_reruns(tx)
    race_start.forget_starts(tx)
    runs.mark_as_backup(tx)
    for fence in fences.active(tx.db):
        fences.release(tx, fence, "its store was restored, so a permit may have been issued")
    for binding in bindings.every(tx.db):
        workspace_id = binding.workspace_id
        bindings.cancel_exit(tx, workspace_id)
        followers.mark_all_maybe_sent(tx, workspace_id)
        # Another machine's journal is not in the backup, so it will still know what has run.
        if records.workspace(tx.db, workspace_id).machine == scope:
            queue.park_all_except(
                tx, workspace_id, [], "it was open when the backup was taken, so it may have run since"
            )
            followers.void_all(tx, workspace_id)
            approvals.expire_all(tx, workspace_id)


def _restart_with_lost_journal(tx: Tx, workspace_id: str, journal: JournalPosition) -> str:
    unsent = queue_changes.take_back_unsent(tx, workspace_id)
    reason = "its workspace's journal was wiped or restored, so it may have run already"
    parked = queue.park_all_except(tx, workspace_id, unsent, reason)
    approvals.expire_all(tx, workspace_id)
    followers.restart_streams(tx, workspace_id, journal, void=True)
    queue.sync_configuration(tx, workspace_id, force=True)
    queue_changes.redeliver(tx, unsent)
    notice = "This workspace's journal was wiped or restored."
    if parked:
        notice += f" Parked {plural(parked, 'prompt')} that may have run: see `topicbus parked`."
    return notice


def _restart_with_lost_store(tx: Tx, workspace_id: str, journal: JournalPosition) -> str:
    unsent = queue_changes.take_back_unsent(tx, workspace_id)
    approvals.forget_all(tx, workspace_id)
    followers.restart_streams(tx, workspace_id, journal, void=False)
    queue.sync_configuration(tx, workspace_id, force=True)
    for turn in queue.open_turns_except(tx.db, workspace_id, unsent):
        followers.deliver(tx, workspace_id, turn.prompt)
    queue_changes.redeliver(tx, unsent)
    return "The leader's store was wiped or restored. No prompt will run twice."
