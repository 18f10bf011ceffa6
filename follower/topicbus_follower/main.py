"""The follower process from start to stop."""

import asyncio
import contextlib
import logging
import os
import sqlite3

from topicbus_follower.attachments import Attachments
from topicbus_follower.git.checkpoints import Checkpoints
from topicbus_follower.git_actions import GitActions
from topicbus_follower.host import JournalHost
from topicbus_follower.ownership import take_lock
from topicbus_follower.plan import FollowerPlan
from topicbus_follower.promotion import Promoter
from topicbus_follower.registration import Registration
from topicbus_follower.turns import TurnQueue
from topicbus_protocol import capabilities
from topicbus_protocol.messages import JournalPosition, Register
from topicbus_shared import BUILD
from topicbus_shared.base.errors import StoreError
from topicbus_shared.base.files import inode
from topicbus_shared.base.text import clip, encodable
from topicbus_shared.base.waiting import alongside, race, stop_on_signals
from topicbus_shared.config.home import DIRECTORY_VARIABLE, WORKSPACE_VARIABLE, Home, make_private
from topicbus_shared.config.settings import Settings
from topicbus_shared.db import sqlite
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import ownership
from topicbus_shared.journal.ownership import adopt, journal_lock
from topicbus_shared.journal.schema import journal_file
from topicbus_shared.process.birth import own_birth
from topicbus_shared.process.markers import MARKER_VARIABLE

log = logging.getLogger(__name__)


async def run_follower(home: Home, settings: Settings, plan: FollowerPlan) -> None:
    workspace = plan.workspace
    stop = stop_on_signals()
    directory = home.workspace(workspace.id)
    for folder in (home.state, directory):
        make_private(folder)
    promoter = Promoter(home, plan.promotion, settings.frozen_after)
    lock = journal_lock(directory)
    await race(take_lock(lock, directory, workspace.name), _mind_leader(promoter), stop.wait())
    if stop.is_set():
        return
    try:
        async with adopt(directory, lock) as db:
            await _follow(home, settings, plan, db, promoter, stop)
    except sqlite3.Error as error:
        raise sqlite.explain(journal_file(directory), error) from None


async def _follow(
    home: Home, settings: Settings, plan: FollowerPlan, db: Database, promoter: Promoter, stop: asyncio.Event
) -> None:
    workspace, runner = plan.workspace, plan.runner
    birth = own_birth()
    host = JournalHost(home, workspace.id, db, runner, settings.token)
    checkpoints = Checkpoints(db, workspace, enabled=settings.checkpoints)
    turns = TurnQueue(
        db, runner, host, Attachments(home, db, workspace.path, settings.transcribe_command), checkpoints
    )
    errands = GitActions(home, db, plan, turns, checkpoints)

    def claim(tx: Tx) -> str:
        ownership.claim(tx, birth)
        return ownership.renew_marker(tx)

    def introduce(position: JournalPosition) -> Register:
        return Register(
            build=BUILD,
            capabilities=capabilities.SUPPORTED,
            requires=frozenset({capabilities.TURNS, capabilities.APPROVALS}),
            path=str(workspace.path),
            name=workspace.name,
            project_root=str(workspace.project_root),
            birth=birth,
            position=position,
            session=clip(host.recall("session"), 200),
            agent=clip(encodable(runner.label), 200),
            caution=runner.caution,
        )

    # On disk before anything is spawned. In this process's environment, so that every child has it.
    os.environ[MARKER_VARIABLE] = await db.write("journal.claim", claim)
    os.environ |= {WORKSPACE_VARIABLE: workspace.id, DIRECTORY_VARIABLE: str(workspace.path)}
    log.info("Following %s as %s (pid %d)", workspace.path, workspace.name, birth.pid)
    registration = Registration(home, db, turns, promoter, introduce)
    async with contextlib.AsyncExitStack() as stack:
        await stack.enter_async_context(alongside(registration.run()))
        on_exit: str | None = None  # Only a clean exit says goodbye.
        stack.push_async_callback(lambda: registration.leave(on_exit))
        stack.push_async_callback(turns.close)
        await race(errands.run(), turns.run(), _mind_journal(db), stop.wait(), registration.dismissed.wait())
        on_exit = plan.on_exit
        log.info("Stopping")


async def _mind_leader(promoter: Promoter) -> None:
    """A leader that froze while it was recovering this journal would hold its lock for ever."""
    while True:
        await asyncio.sleep(1)
        await promoter.check_silence()


async def _mind_journal(db: Database) -> None:
    """What is written to a deleted file is lost, and its lock keeps nobody out."""
    expected = inode(db.path)
    while inode(db.path) == expected:
        await asyncio.sleep(5)
    raise StoreError(f"{db.path} was removed or replaced, so this follower stops. Start it again.")
