"""The follower process from start to stop: it takes the journal, wires the parts together and runs them."""

import asyncio
import contextlib
import logging
import os
import sqlite3

from topicbus_follower.action_calls import FollowerParts
from topicbus_follower.action_table import action_handlers
from topicbus_follower.allowance import TurnAllowance
from topicbus_follower.attachments import Attachments
from topicbus_follower.checks import CHECK_ACTION, Checks
from topicbus_follower.desk.command import desk_command, record_served
from topicbus_follower.desk.handover import DeskHandover
from topicbus_follower.draining import drain_on_signal, wait_until_drained
from topicbus_follower.facts import report_facts_when_asked
from topicbus_follower.git.checkpointer import Checkpointer
from topicbus_follower.git_actions import GitActions
from topicbus_follower.host import JournalHost
from topicbus_follower.merge_gate import MergeGate
from topicbus_follower.ownership import acquire_journal_lock
from topicbus_follower.plan import FollowerPlan, OnExit
from topicbus_follower.promotion import Promoter
from topicbus_follower.registration import Registration
from topicbus_follower.sleep import Sleep
from topicbus_follower.turn_loop import TurnLoop
from topicbus_follower.user_commands import RUN_ACTION, UserCommands
from topicbus_follower.voice.transcriber import Transcriber
from topicbus_follower.worktree_setup import WorktreeSetup
from topicbus_protocol import capabilities
from topicbus_protocol.items import MAX_LINE_CHARS
from topicbus_protocol.messages import JournalPosition, Register
from topicbus_shared.base.errors import StoreError
from topicbus_shared.base.files import inode
from topicbus_shared.base.text import clip, encodable
from topicbus_shared.base.waiting import background_tasks, race
from topicbus_shared.config.home import DIRECTORY_VARIABLE, WORKSPACE_VARIABLE, Home, make_private
from topicbus_shared.config.saved_options import save_options
from topicbus_shared.config.settings import Settings
from topicbus_shared.db import sqlite
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import ownership
from topicbus_shared.journal.ownership import adopt, journal_lock
from topicbus_shared.journal.schema import journal_file
from topicbus_shared.process.birth import own_birth
from topicbus_shared.process.build import RUNNING_BUILD
from topicbus_shared.process.drain import DRAINED_STATUS
from topicbus_shared.process.markers import MARKER_VARIABLE
from topicbus_shared.process.pinned_code import pin_code
from topicbus_shared.process.supervision import is_child_of_up, stop_on_signals

log = logging.getLogger(__name__)


async def run_follower(home: Home, settings: Settings, plan: FollowerPlan) -> int:
    """Serves the plan's workspace until a signal, the leader, sleep or /unbranch stops it.

    Returns the process's exit status.
    """
    workspace = plan.workspace
    stop, drain = stop_on_signals(), drain_on_signal()
    pin_code("topicbus_follower", "topicbus_shared", "topicbus_protocol")
    directory = home.workspace(workspace.id)
    for folder in (home.state, directory):
        make_private(folder)
    if not (plan.is_assigned and settings.sleep_after):
        plan.runner.load_code()  # This process may run for weeks, and an upgrade could replace the code.
    promoter = Promoter(home, plan.leader_launch, settings.frozen_after)
    lock = journal_lock(directory)
    await race(
        acquire_journal_lock(lock, directory, workspace.name),
        _watch_for_frozen_leader(promoter),
        stop.wait(),
        drain.wait(),
    )
    if stop.is_set():
        return 0
    if drain.is_set():
        return DRAINED_STATUS
    try:
        with contextlib.ExitStack() as stack:
            async with adopt(directory, lock) as db:
                if plan.sandbox is not None:
                    from topicbus_follower.sandbox.workspace_rules import serving

                    stack.enter_context(serving(plan.sandbox))
                is_drained = await _follow(home, settings, plan, db, promoter, stop, drain)
    except sqlite3.Error as error:
        raise sqlite.explain(journal_file(directory), error) from None
    return DRAINED_STATUS if is_drained else 0


async def _follow(
    home: Home,
    settings: Settings,
    plan: FollowerPlan,
    db: Database,
    promoter: Promoter,
    stop: asyncio.Event,
    drain: asyncio.Event,
) -> bool:
    """Runs the follower's parts. Returns whether it was a drain that ended them."""
    workspace, runner = plan.workspace, plan.runner
    birth = own_birth()
    allowance = TurnAllowance(is_sandboxed=plan.sandbox is not None, from_the_start=plan.auto_allows)
    host = JournalHost(home, workspace.id, db, runner, settings.token, allowance)
    checkpointer = Checkpointer(db, workspace, enabled=settings.checkpoints)
    attachments = Attachments(
        home, db, workspace.path, Transcriber(home, settings, workspace.path, host.notify, plan.sandbox)
    )
    turns = TurnLoop(db, runner, host, attachments, checkpointer, MergeGate(db, workspace.path, host.notify))
    parts = FollowerParts(home, settings, plan, db, turns, checkpointer)
    checks, user_commands = Checks(parts), UserCommands(parts)
    handlers = action_handlers(parts) | {CHECK_ACTION: checks.handle, RUN_ACTION: user_commands.handle}
    git_actions = GitActions(parts, handlers)
    handover = DeskHandover(db, turns, checkpointer)

    def claim(tx: Tx) -> str:
        ownership.claim(tx, birth)
        record_served(tx, plan)
        return ownership.renew_marker(tx)

    def make_register_request(position: JournalPosition) -> Register:
        state = host.agent_state(db.read)
        return Register(
            build=RUNNING_BUILD,
            capabilities=capabilities.SUPPORTED,
            requires=frozenset({capabilities.TURNS, capabilities.APPROVALS}),
            path=str(workspace.path),
            name=workspace.name,
            project_root=str(workspace.project_root),
            birth=birth,
            position=position,
            session=state.session,
            agent=clip(encodable(runner.label), 200),
            caution=runner.caution,
            follow_command=plan.follow_command if len(plan.follow_command) <= MAX_LINE_CHARS else "",
            is_supervised=is_child_of_up(),
            is_assigned=plan.is_assigned,
            desk_command=desk_command(runner.acp_command),
            asleep=state.asleep,
        )

    # The marker is on disk before any child starts, and every child inherits it. So after a crash, the
    # journal's next owner can find those processes and end them.
    os.environ[MARKER_VARIABLE] = await db.write("journal.claim", claim)
    os.environ |= {WORKSPACE_VARIABLE: workspace.id, DIRECTORY_VARIABLE: str(workspace.path)}
    if plan.options is not None:  # Only now, or a follower that is refused would replace the serving one's.
        try:
            await asyncio.to_thread(save_options, home, workspace.id, plan.options)
        except OSError as error:
            log.warning("Cannot save this workspace's options: %s", error.strerror)
    log.info("Following %s as %s (pid %d)", workspace.path, workspace.name, birth.pid)
    registration = Registration(home, db, turns, promoter, make_register_request)
    is_drained = False

    async def finish_drain() -> None:
        nonlocal is_drained
        await wait_until_drained(home, turns, drain)
        is_drained = True

    async with contextlib.AsyncExitStack() as stack:
        if plan.sandbox is not None:  # Before anything can start in it.
            from topicbus_follower.channel.server import open_channel

            await stack.enter_async_context(open_channel(parts, plan.sandbox))
        await stack.enter_async_context(background_tasks(registration.run()))
        on_exit: OnExit | None = None  # It stays None after an error, a drain or sleep: they send no goodbye.
        stack.push_async_callback(lambda: registration.leave(on_exit))
        stack.push_async_callback(turns.close)
        await race(
            WorktreeSetup(db, plan, settings, turns, checkpointer).run(),
            git_actions.run(),
            turns.run(),
            checks.run(),
            user_commands.run(),
            handover.run(),
            report_facts_when_asked(parts),
            _watch_journal_file(db),
            Sleep(db, plan, turns, registration, settings.sleep_after).run(),
            finish_drain(),
            registration.let_sleep.wait(),
            stop.wait(),
            registration.told_to_stop.wait(),
        )
        if registration.let_sleep.is_set():
            log.info("Exiting to sleep. The supervisor starts this follower again when it is needed")
            return False
        is_drained &= not (stop.is_set() or registration.told_to_stop.is_set())
        on_exit = None if is_drained else OnExit(plan.on_exit)
        log.info("Drained" if is_drained else "Stopping")
    return is_drained


async def _watch_for_frozen_leader(promoter: Promoter) -> None:
    """Ends a frozen leader. One that froze while recovering this journal would never release its lock."""
    while True:
        await asyncio.sleep(1)
        await promoter.end_leader_if_frozen()


async def _watch_journal_file(db: Database) -> None:
    """Raises `StoreError` once the journal's file is removed or replaced.

    Writes to a deleted journal are lost, and its lock no longer keeps a second follower out.
    """
    expected = inode(db.path)
    while inode(db.path) == expected:
        await asyncio.sleep(5)
    raise StoreError(f"{db.path} was removed or replaced, so this follower stops. Start it again.")
