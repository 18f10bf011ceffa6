"""Builds the parts that run for one epoch, and runs them."""

import asyncio
import functools
import logging

from topicbus_leader.bus.dispatch import Dispatcher
from topicbus_leader.bus.follower_connections import FollowerConnections
from topicbus_leader.bus.open_requests import answer_open_requests
from topicbus_leader.bus.server import BusServer
from topicbus_leader.bus.supervisor_connections import SupervisorConnections
from topicbus_leader.bus.tcp_listener import TcpListener
from topicbus_leader.chat import group_upgrade, multipart, pairing, router, slash_commands, status_replies
from topicbus_leader.chat.dashboard import Dashboard
from topicbus_leader.chat.digest_replies import post_scheduled, post_when_ready
from topicbus_leader.chat.previews import Previews
from topicbus_leader.model.address import is_group
from topicbus_leader.model.context import LeaderContext
from topicbus_leader.process.clock_watch import ClockWatch
from topicbus_leader.process.disk_use import keep_disk_use_bounded
from topicbus_leader.process.retention import keep_pruning
from topicbus_leader.store import chat_upgrades, leader_state, message_parts, outbox
from topicbus_leader.telegram import group_rights
from topicbus_leader.telegram.client import BotClient
from topicbus_leader.telegram.in_flight import InFlight
from topicbus_leader.telegram.poller import Poller
from topicbus_leader.telegram.rate_limit import RateLimiter
from topicbus_leader.telegram.reconciler import Reconciler
from topicbus_leader.telegram.sender import Sender
from topicbus_leader.telegram.toasts import Toasts
from topicbus_leader.telegram.topic_api import TopicApi
from topicbus_leader.telegram.topic_deleter import TopicDeleter
from topicbus_leader.topics.chat_changes import adopt_bot_and_chat
from topicbus_leader.topics.reconciler_plan import ReconcilerPhase
from topicbus_leader.turns.budget import keep_enforcing
from topicbus_leader.turns.pauses import resume_when_due
from topicbus_leader.turns.schedules.runs import run_when_due
from topicbus_leader.workspaces.race_progress import keep_races_moving
from topicbus_leader.workspaces.recovery import Recovery
from topicbus_shared.base.waiting import background_tasks, race
from topicbus_shared.bus.keys import ensure_key
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Tx

log = logging.getLogger(__name__)

_IDLE_CHECK_S = 0.25
_LINGER_S = 3.0  # How long a promoted leader outlives its last follower.
_LINGER_BUSY_S = 60.0  # The same while it still has messages to send or topics to change.


class Leader:
    """Owns every long-running part of one epoch. If one of them fails, they all stop."""

    def __init__(
        self, context: LeaderContext, db: Database, client: BotClient, server: BusServer, clock: ClockWatch
    ) -> None:
        self._clock = clock
        self._context = context
        self._db = db
        self._client = client
        self._server = server
        self._problems = problems = server.problems
        self._poller = Poller(db, client, context.settings, problems)
        self._limiter = RateLimiter(db, context.settings.send_rate)
        self._topics = TopicApi(db, client, self._limiter, self._poller)
        self._recovery = Recovery(db, context, problems)
        self._followers = FollowerConnections(db, context, self._recovery)
        self._supervisors = SupervisorConnections(db, context.scope)
        self.in_flight = InFlight()
        self._sender = Sender(db, client, self._limiter, self._topics, problems, self.in_flight)
        self.dispatcher = Dispatcher(
            db, context, client, server, self._followers, self._supervisors, self._recovery, problems
        )
        self._upgrades = group_upgrade.UpgradeWatch(db, client, self._poller, context.settings)
        # The bot has just got an owner, or its group a new id, so a new epoch must use new settings.
        self.outdated = asyncio.Event()

    async def run(self) -> None:
        settings = self._context.settings
        parts = [
            self._run_telegram(),
            self._recovery.run(),
            keep_disk_use_bounded(self._db, self._context.home),
            resume_when_due(self._db),
            keep_enforcing(self._db, settings),
            keep_races_moving(self._db),
            run_when_due(self._db, post_scheduled),
            status_replies.reply_when_due(self._db),
            answer_open_requests(self._db, settings, self._supervisors),
            self._clock.run(self._db),
            post_when_ready(self._db),
            keep_pruning(self._db, self._clock, settings.transcript_days),
        ]
        if settings.listen:
            listener = TcpListener(
                self._db, self._server, settings.listen, ensure_key(self._context.home.curve_key)
            )
            parts.append(listener.run(self._problems))
        if settings.metrics_port:
            from topicbus_leader.process.metrics import Metrics

            parts.append(Metrics(self._db, self._client, self._problems).serve(settings.metrics_port))
        await race(*parts)

    async def wait_until_unneeded(self) -> None:
        """Returns when a promoted leader should stop: it has no follower left, or a standby has come."""
        db, idle_s = self._db.read, 0.0
        while not self.dispatcher.standby_pids:
            await asyncio.sleep(_IDLE_CHECK_S)
            idle_s = 0.0 if len(self._followers) else idle_s + _IDLE_CHECK_S
            is_busy = idle_s and (
                outbox.lanes(db) or leader_state.reconciler_phase(db) != ReconcilerPhase.STABLE
            )
            if idle_s > (_LINGER_BUSY_S + self._context.settings.exit_grace if is_busy else _LINGER_S):
                log.info("No follower is left")
                return
        log.info("Yielding to the leader started by hand (pid %d)", self.dispatcher.standby_pids[0])

    async def _run_telegram(self) -> None:
        """Runs every part that needs Telegram. The bus serves followers even while that is unreachable."""
        db, context, settings = self._db, self._context, self._context.settings
        username, has_private_topics = await self._poller.identify()
        old_chat_id = settings.chat_id and chat_upgrades.unmoved_from(db.read, settings.chat_id)
        if settings.chat_id and old_chat_id:
            await self._topics.check_has_topics(settings.chat_id)  # So that waiting answers go to topics.

        def adopt(tx: Tx) -> None:
            adopt_bot_and_chat(tx, settings, username, has_private_topics)
            if settings.chat_id and old_chat_id:
                group_upgrade.move_work(tx, old_chat_id, settings.chat_id)

        await db.write("bot.identify", adopt)
        log.info("Polling as @%s", username)
        toasts, route = Toasts(self._client), functools.partial(router.route_batch, context=context)
        parts = [
            self._poller.run(
                route, toasts.show, lambda: message_parts.any_waiting(db.read), self._upgrades.check_batch
            ),
            toasts.run(),
            TopicDeleter(db, context.home, self._topics, self._poller).run(),
        ]
        if (chat_id := settings.chat_id) is None:
            async with background_tasks(*parts):
                await pairing.wait_for_owner(db, context, self._poller, self._problems, username)
            self.outdated.set()
            return
        parts += [
            self._sender.run(),
            Previews(
                db, self._client, self._limiter, self.in_flight, settings, self._followers.progress
            ).run(),
            multipart.finish_when_due(db, self._poller),
            self._topics.watch_has_topics(chat_id),
            Reconciler(db, context, self._topics, self._problems).run(),
        ]
        if is_group(chat_id):
            parts.append(group_rights.watch(self._client, self._problems, settings.bot_id, chat_id))
        if settings.dashboard:
            parts.append(Dashboard(db, self._topics, settings.bot_id, chat_id).run())
        # The menu gets one try in each epoch, since the commands work without it.
        menu = self._client.call("setMyCommands", {"commands": slash_commands.menu()})
        async with background_tasks(menu, self._end_after_upgrade(chat_id)):
            await race(*parts)

    async def _end_after_upgrade(self, chat_id: int) -> None:
        await self._upgrades.wait_for_upgrade(chat_id)
        self.outdated.set()
