"""Dead-owner recovery: when a follower dies, the leader reads its journal in its place.

Without this, an answer in that journal would be stuck until the follower was started again, and nobody
would hear that its turn was cut short.

The rules:

1. Only a follower that is proved dead is recovered. One that is silent, or cannot be checked, is left alone.
   So one that died on another host waits until that host leads, or starts it again.
2. The leader must hold the journal's lock. If a new follower has it, that follower does the same work.
3. The leader does what the follower would do on its return, with the same code: it ends the old agent's
   processes, resyncs, admits deliveries and applies reports. It never runs a turn.
4. Every step is safe to repeat, so a leader that dies halfway leaves nothing for the next to undo.
5. A request such as /mode needs an agent, so it is delivered again if a follower is about to return.

The same loop tells a topic, once, that its workspace is offline while prompts wait.
"""

import asyncio
import functools
import logging
import time

from topicbus_leader.model.context import LeaderContext
from topicbus_leader.model.problems import Job, Problems
from topicbus_leader.render.text import Text, styled
from topicbus_leader.store import (
    assignments,
    bindings,
    followers,
    handoffs,
    hosts,
    lookup,
    outbox,
    own_workspaces,
    records,
    supervisors,
)
from topicbus_leader.store.followers import FollowerRecord
from topicbus_leader.turns.reports import commit_batch
from topicbus_leader.workspaces import assigned, opening
from topicbus_leader.workspaces.resync import resync
from topicbus_protocol.items import ListOrSetOption
from topicbus_protocol.messages import Deliveries, JournalPosition, Reports
from topicbus_shared.base.text import plural
from topicbus_shared.base.waiting import wait_for_event
from topicbus_shared.bus.streams import next_batch
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Reader, Tx
from topicbus_shared.journal import deliveries, git_actions, reports, turn_queue, user_commands
from topicbus_shared.journal.ownership import adopt, journal_lock, recorded_owner
from topicbus_shared.process.birth import Liveness, liveness

log = logging.getLogger(__name__)

_SCAN_S = 0.5  # A process's death raises no signal here, so offline followers are polled.
_RETRY_S = 10.0
_CATCH_UP_S = 3.0
_ANNOUNCE_AFTER_S = 3.0  # A follower that is back within this is not worth a message.
_REPLACED_WITHIN_S = 30.0  # Nor is one of the config that its supervisor brings back within this.


class Recovery:
    """Owns the scan of offline workspaces, and at most one recovery task for each."""

    def __init__(self, db: Database, context: LeaderContext, problems: Problems) -> None:
        self._db = db
        self._home = context.home
        self._settings = context.settings
        self._problems = problems
        self._recovering: set[str] = set()
        self._scan_now = asyncio.Event()
        self._scans = 0

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                handing_off = {handoff.source_id for handoff in handoffs.pending(self._db.read)}
                for follower in followers.offline_with_work(self._db.read):
                    workspace_id = follower.workspace_id
                    if workspace_id in self._recovering:
                        continue
                    if (not follower.recovered or workspace_id in handing_off) and self._can_recover(
                        follower
                    ):
                        self._recovering.add(workspace_id)
                        group.create_task(self._try_to_recover(workspace_id))
                    else:
                        await self._announce_if_due(follower)
                self._scans += 1
                await wait_for_event(self._scan_now, _SCAN_S)
                self._scan_now.clear()

    async def catch_up(self) -> None:
        """Gives recovery a moment to finish, so that a follower that has just died is not left in doubt."""
        await asyncio.sleep(0.05)  # The bus needs this long to notice who has left.
        wanted_scans = self._scans + 2  # One scan may be half done already.
        for _ in range(int(_CATCH_UP_S / 0.01)):
            if self._scans >= wanted_scans and not self._recovering:
                return
            self._scan_now.set()
            await asyncio.sleep(0.01)

    def _can_recover(self, follower: FollowerRecord) -> bool:
        return (
            bindings.get(self._db.read, follower.workspace_id) is not None
            and follower.liveness is Liveness.DEAD
            and own_workspaces.journal(self._db.read, self._home, follower.workspace_id) is not None
        )

    async def _announce_if_due(self, follower: FollowerRecord) -> None:
        if (
            not follower.offline_announced
            and abs(time.time() - (follower.offline_since or 0)) > _ANNOUNCE_AFTER_S
            and records.workspace(self._db.read, follower.workspace_id).waiting > 0
            and not is_about_to_return(self._db.read, follower.workspace_id, time.time())
        ):
            await self._db.write("offline.tell", lambda tx: announce_offline(tx, follower.workspace_id))

    async def _try_to_recover(self, workspace_id: str) -> None:
        job = Job(f"recovering {records.name_of(self._db.read, workspace_id)}", workspace_id)
        try:
            await self._recover(workspace_id)
        except Exception as error:  # Whatever is wrong with one journal, the leader goes on.
            self._problems.report(job, f"Failed {job.name}: {error}")
            await self._announce_if_due(followers.get(self._db.read, workspace_id))
            await asyncio.sleep(_RETRY_S)
        finally:
            self._problems.clear(job)
            self._recovering.remove(workspace_id)

    async def _recover(self, workspace_id: str) -> None:
        directory = own_workspaces.directory(self._home, records.workspace(self._db.read, workspace_id))
        assert directory is not None
        lock = journal_lock(directory)
        if not lock.try_acquire():
            return
        try:
            owner = recorded_owner(directory)  # It may be a later follower, which never registered.
            if owner is None or liveness(owner) is not Liveness.DEAD:
                return
            async with adopt(directory, lock) as journal:
                await self._run_streams(workspace_id, journal)
        finally:
            lock.release()
        log.info("Recovered %s from dead pid %d", records.name_of(self._db.read, workspace_id), owner.pid)

    async def _run_streams(self, workspace_id: str, journal: Database) -> None:
        """Runs both streams to their ends, between the two files and with no bus in between."""
        position = deliveries.position(journal.read)
        follower = await self._db.write("recovery.begin", lambda tx: _begin(tx, workspace_id, position))

        await journal.write(
            "recovery.rejoin",
            lambda tx: deliveries.rejoin(tx, self._db.id, follower.report_cursor, follower.void_through),
        )

        pending = functools.partial(followers.deliveries_after, self._db.read, workspace_id)
        admitted = position.delivery_cursor
        unserved: list[ListOrSetOption] = []
        while items := next_batch(pending, admitted)[: follower.maybe_sent - admitted]:
            admit = functools.partial(deliveries.apply_batch, batch=Deliveries(admitted + 1, items))
            admitted, live = await journal.write("recovery.admit", admit)
            unserved += [delivery for delivery in live if isinstance(delivery, ListOrSetOption)]
        await journal.write("recovery.interrupt", _end_running_turn)  # Only now, since a stop may have come.

        applied = follower.report_cursor
        while items := next_batch(functools.partial(reports.after, journal.read), applied):
            batch = Reports(applied + 1, items)
            applied = await commit_batch(self._db, self._settings, workspace_id, follower.generation, batch)
        await journal.write("recovery.prune", lambda tx: reports.drop_through(tx, applied))
        await self._db.write("recovery.end", lambda tx: _end(tx, workspace_id, admitted, unserved))


def _begin(tx: Tx, workspace_id: str, position: JournalPosition) -> FollowerRecord:
    resync(tx, workspace_id, position)
    followers.mark_all_maybe_sent(tx, workspace_id)
    return followers.get(tx.db, workspace_id)


def _end(tx: Tx, workspace_id: str, delivery_cursor: int, unserved: list[ListOrSetOption]) -> None:
    followers.mark_recovered(tx, workspace_id, delivery_cursor)
    if unserved and is_about_to_return(tx.db, workspace_id, tx.now):
        followers.deliver(tx, workspace_id, *unserved)


def _end_running_turn(tx: Tx) -> None:
    turn_queue.interrupt(tx, "Its follower died.")
    turn_queue.replace_session(tx)
    git_actions.report_cut_short(tx)
    user_commands.report_cut_short(tx)


def is_about_to_return(db: Reader, workspace_id: str, now: float) -> bool:
    """Checks that a supervisor, on any machine, can be expected to start this offline workspace again."""
    if assignments.get(db, workspace_id):
        return assigned.is_about_to_start(db, workspace_id, now)
    # The leader is not told of a config's followers. One that said no goodbye was drained, or it died.
    follower = followers.get(db, workspace_id)
    if follower.process is None or not follower.process.is_supervised or follower.has_left:
        return False
    supervisor = supervisors.get(db, records.workspace(db, workspace_id).machine)
    is_recent = abs(now - (follower.offline_since or 0)) < _REPLACED_WITHIN_S
    return is_recent and supervisor is not None and (supervisor.online or supervisor.is_expected(now))


def announce_offline(tx: Tx, workspace_id: str) -> None:
    workspace, follower = records.workspace(tx.db, workspace_id), followers.get(tx.db, workspace_id)
    if not workspace.waiting or follower.online or follower.offline_announced:
        return
    followers.mark_offline_announced(tx, workspace_id)
    name, kept = lookup.shown_name_of(tx.db, workspace_id), plural(workspace.waiting, "prompt")
    text = Text(f"💤 {name} is offline. Keeping {kept}, and any more that you send, until ")
    if (assignment := assignments.get(tx.db, workspace_id)) and assignment.failure:
        text += "it can be started"
    elif supervisor := supervisors.keeper_of(tx.db, workspace_id):
        text += styled("code", supervisor.up_command) + " runs"
    elif command := followers.follow_command(tx.db, workspace):
        text += styled("code", command) + " runs"
    else:
        text += Text("its follower is started again, as before, in ") + styled("code", workspace.path)
    text += hosts.on_machine(tx.db, workspace.machine)
    text += ". /move hands them to another workspace."
    outbox.post(tx, workspace_id, text, buttons=opening.buttons_while_offline(tx.db, workspace))
