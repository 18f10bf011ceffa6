"""Looking after offline workspaces: recovering a dead follower's journal, and telling the topic."""

import asyncio
import functools
import logging
import time

from topicbus_leader.model.context import LeaderContext
from topicbus_leader.model.problems import Problems
from topicbus_leader.render.text import Text, styled
from topicbus_leader.store import bindings, followers, outbox, records
from topicbus_leader.turns import handoff
from topicbus_leader.turns.reports import take_reports
from topicbus_leader.workspaces.resync import resync
from topicbus_protocol.messages import Deliveries, JournalPosition, Reports
from topicbus_shared.base.text import plural
from topicbus_shared.base.waiting import wait_for_event
from topicbus_shared.bus.streams import next_batch
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import deliveries, reports, turn_queue
from topicbus_shared.journal.ownership import adopt, journal_lock, recorded_owner
from topicbus_shared.journal.schema import journal_file
from topicbus_shared.process.birth import Liveness, liveness

log = logging.getLogger(__name__)

_LOOK_S = 0.5
_RETRY_S = 10.0
_CATCH_UP_S = 3.0
_QUIET_S = 3.0  # A follower that is back within this was never worth a message.


class Recovery:
    def __init__(self, db: Database, site: LeaderContext, problems: Problems) -> None:
        self._db = db
        self._home = site.home
        self._settings = site.settings
        self._problems = problems
        self._busy: set[str] = set()
        self._look_now = asyncio.Event()
        self._looks = 0

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                donors = handoff.awaited_donors(self._db.read)
                for link in followers.offline(self._db.read):
                    workspace_id = link.workspace_id
                    if (not link.recovered or workspace_id in donors) and self._is_adoptable(link):
                        self._busy.add(workspace_id)
                        group.create_task(self._attempt(workspace_id))
                    elif workspace_id not in self._busy and self._is_news(link):
                        tell = functools.partial(_tell_offline, workspace_id=workspace_id)
                        await self._db.write("offline.tell", tell)
                self._looks += 1
                await wait_for_event(self._look_now, _LOOK_S)
                self._look_now.clear()

    async def catch_up(self) -> None:
        """Gives recovery a moment to finish, so that a follower that has just died is not left in doubt."""
        await asyncio.sleep(0.05)  # For the bus to notice who has left.
        looks = self._looks + 2  # One may be half done already.
        for _ in range(int(_CATCH_UP_S / 0.01)):
            if self._looks >= looks and not self._busy:
                return
            self._look_now.set()
            await asyncio.sleep(0.01)

    def _is_adoptable(self, link: followers.FollowerRecord) -> bool:
        return (
            link.workspace_id not in self._busy
            and bindings.get(self._db.read, link.workspace_id) is not None
            and link.follower is not None
            and liveness(link.follower.birth) is Liveness.DEAD
            and journal_file(self._home.workspace(link.workspace_id)).exists()
        )

    def _is_news(self, link: followers.FollowerRecord) -> bool:
        return (
            not link.told_offline
            and abs(time.time() - (link.offline_since or 0)) > _QUIET_S
            and records.workspace(self._db.read, link.workspace_id).waiting > 0
        )

    async def _attempt(self, workspace_id: str) -> None:
        problem = f"recovering {bindings.label(self._db.read, workspace_id)}"
        try:
            await self._recover(workspace_id)
        except Exception as error:  # Whatever is wrong with one journal, the leader goes on.
            self._problems.report(problem, f"Failed {problem}: {error}")
            tell = functools.partial(_tell_offline, workspace_id=workspace_id)
            if self._is_news(followers.get(self._db.read, workspace_id)):
                await self._db.write("offline.tell", tell)
            await asyncio.sleep(_RETRY_S)
        finally:
            self._problems.clear(problem)
            self._busy.remove(workspace_id)

    async def _recover(self, workspace_id: str) -> None:
        directory = self._home.workspace(workspace_id)
        lock = journal_lock(directory)
        if not lock.try_acquire():
            return  # A new follower has it, and does the same.
        try:
            owner = recorded_owner(directory)  # It may be a later one, which never registered.
            if owner is None or liveness(owner) is not Liveness.DEAD:
                return
            async with adopt(directory, lock) as adopted:
                await self._stand_in(workspace_id, adopted)
        finally:
            lock.release()
        log.info("Recovered %s from dead pid %d", bindings.label(self._db.read, workspace_id), owner.pid)

    async def _stand_in(self, workspace_id: str, adopted: Database) -> None:
        """Does what the follower would do on its return, short of running turns."""
        position = deliveries.position(adopted.read)
        link = await self._db.write("recovery.begin", lambda tx: _begin(tx, workspace_id, position))

        def rejoin(tx: Tx) -> None:
            deliveries.rejoin(tx, self._db.id, link.report_cursor, link.void_through)
            turn_queue.interrupt(tx, "Its follower died.")
            turn_queue.replace_session(tx)

        await adopted.write("recovery.rejoin", rejoin)

        rows = functools.partial(followers.deliveries, self._db.read, workspace_id)
        cursor = position.delivery_cursor
        while items := next_batch(rows, cursor)[: link.exposed - cursor]:
            admit = functools.partial(deliveries.admit, batch=Deliveries(cursor + 1, items))
            cursor, _ = await adopted.write("recovery.admit", admit)

        taken = link.report_cursor
        while items := next_batch(functools.partial(reports.after, adopted.read), taken):
            taken = await take_reports(
                self._db, self._settings, workspace_id, link.generation, Reports(taken + 1, items)
            )
        await adopted.write("recovery.prune", lambda tx: reports.drop_through(tx, taken))
        await self._db.write("recovery.end", lambda tx: followers.mark_recovered(tx, workspace_id, cursor))


def _begin(tx: Tx, workspace_id: str, position: JournalPosition) -> followers.FollowerRecord:
    followers.go_offline(tx, workspace_id)
    resync(tx, workspace_id, position)
    followers.expose(tx, workspace_id)
    return followers.get(tx.db, workspace_id)


def _tell_offline(tx: Tx, workspace_id: str) -> None:
    workspace = records.workspace(tx.db, workspace_id)
    if workspace.waiting and followers.mark_told_offline(tx, workspace_id):
        kept = plural(workspace.waiting, "prompt")
        text = Text(f"💤 {workspace.name} is offline. Keeping {kept}, and any more that you send, until ")
        text += styled("code", workspace.follow_command) + " runs in " + styled("code", workspace.path)
        text += f" on {workspace.machine}" if workspace.machine else ""
        outbox.post(tx, workspace_id, text + ". /move hands them to another workspace.")
