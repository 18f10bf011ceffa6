"""The parts that run for one epoch, wired together."""

import asyncio
import logging

from topicbus_leader.bus.dispatch import Dispatcher
from topicbus_leader.bus.follower_connections import FollowerConnections
from topicbus_leader.bus.server import BusServer
from topicbus_leader.bus.tcp_listener import TcpListener
from topicbus_leader.chat import pairing
from topicbus_leader.chat.dashboard import Dashboard
from topicbus_leader.chat.multipart import finish_when_due
from topicbus_leader.chat.previews import Previews
from topicbus_leader.chat.router import Router
from topicbus_leader.chat.slash_commands import MENU
from topicbus_leader.model.context import LeaderContext
from topicbus_leader.model.problems import Problems
from topicbus_leader.process.retention import keep_pruning
from topicbus_leader.store import message_parts, outbox, schema
from topicbus_leader.telegram.client import BotClient
from topicbus_leader.telegram.poller import Poller
from topicbus_leader.telegram.rate_limit import RateLimiter
from topicbus_leader.telegram.reconciler import Reconciler
from topicbus_leader.telegram.sender import Sender
from topicbus_leader.telegram.toasts import Toasts
from topicbus_leader.telegram.topic_api import TopicApi
from topicbus_leader.telegram.topic_deleter import TopicDeleter
from topicbus_leader.topics.reconciler_plan import ReconcilerPhase
from topicbus_leader.workspaces import admission
from topicbus_leader.workspaces.recovery import Recovery
from topicbus_shared.base.waiting import alongside, race
from topicbus_shared.bus.keys import ensure_key
from topicbus_shared.db.database import Database

log = logging.getLogger(__name__)

_LOOK_S = 0.25
_LINGER_S = 3.0  # How long a promoted leader outlives its last follower,
_LINGER_BUSY_S = 60.0  # and how long if it still has messages to send or a topic to tidy.


class Leader:
    def __init__(self, site: LeaderContext, db: Database, client: BotClient, server: BusServer) -> None:
        self._site = site
        self._db = db
        self._client = client
        self._server = server
        self._problems = problems = Problems()
        self._poller = Poller(db, client, site.settings, problems)
        self._pacer = RateLimiter(db, site.settings.send_rate)
        self._topics = TopicApi(db, client, self._pacer, self._poller)
        self._recovery = Recovery(db, site, problems)
        self._registry = FollowerConnections(db, site, self._recovery)
        self.sender = Sender(db, client, self._pacer, self._topics, problems)
        self.desk = Dispatcher(db, site, client, server, self._registry, self._recovery, problems)
        self.paired = asyncio.Event()  # Its settings are out of date, so another epoch must begin.

    async def run(self) -> None:
        settings = self._site.settings
        parts = [self._talk(), self._recovery.run(), keep_pruning(self._db, settings.transcript_days)]
        if settings.listen:
            gate = TcpListener(self._db, self._server, settings.listen, ensure_key(self._site.home.curve_key))
            parts.append(gate.run(self._problems))
        if settings.metrics_port:
            from topicbus_leader.process.metrics import Metrics

            parts.append(Metrics(self._db, self._client, self._problems).serve(settings.metrics_port))
        await race(*parts)

    async def outlive_use(self) -> None:
        """Returns when a promoted leader is no longer wanted."""
        idle_s = 0.0
        while not self.desk.standbys:
            await asyncio.sleep(_LOOK_S)
            idle_s = 0.0 if len(self._registry) else idle_s + _LOOK_S
            is_busy = idle_s and (
                outbox.lanes(self._db.read) or schema.phase(self._db.read) != ReconcilerPhase.STABLE
            )
            if idle_s > (_LINGER_BUSY_S + self._site.settings.exit_grace if is_busy else _LINGER_S):
                log.info("No follower is left")
                return
        log.info("Yielding to the leader started by hand (pid %d)", self.desk.standbys[0])

    async def _talk(self) -> None:
        """Everything that needs Telegram. The bus serves without it."""
        db, site, settings = self._db, self._site, self._site.settings
        username, private_topics = await self._poller.identify()
        await db.write(
            "bot.identify", lambda tx: admission.enter_chat(tx, settings, username, private_topics)
        )
        log.info("Polling as @%s", username)
        toasts = Toasts(self._client)
        parts = [
            self._poller.run(Router(site).route_all, toasts.show, lambda: message_parts.any_wait(db.read)),
            toasts.run(),
            TopicDeleter(db, site.home, self._topics, self._poller).run(),
        ]
        if (chat_id := settings.chat_id) is None:
            async with alongside(*parts):
                await pairing.invite(db, site, self._poller, self._problems, username)
            self.paired.set()
            return
        parts += [
            self.sender.run(),
            Previews(db, self._client, self._pacer, settings.activity, self._registry.progress).run(),
            finish_when_due(db, self._poller),
            self._topics.watch_mode(chat_id),
            Reconciler(db, site, self._topics, self._problems).run(),
        ]
        if settings.dashboard:
            parts.append(Dashboard(db, self._topics, self._pacer, settings.bot_id, chat_id).run())
        menu = [{"command": name, "description": what} for name, what in MENU.items()]
        # One try for each epoch: the commands work without their menu.
        async with alongside(self._client.call("setMyCommands", {"commands": menu})):
            await race(*parts)
