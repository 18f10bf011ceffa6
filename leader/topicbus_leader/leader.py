"""The parts that run for one epoch, wired together."""

import asyncio
import logging

from topicbus_leader import store
from topicbus_leader.bus.desk import Desk
from topicbus_leader.bus.registry import Registry
from topicbus_leader.bus.tap import Taps
from topicbus_leader.chat.commands import MENU
from topicbus_leader.chat.dashboard import Dashboard
from topicbus_leader.chat.gathering import finish_when_due
from topicbus_leader.chat.previews import Previews
from topicbus_leader.chat.routing import Router
from topicbus_leader.problems import Problems
from topicbus_leader.retention import keep_pruning
from topicbus_leader.site import Site
from topicbus_leader.telegram import outbox
from topicbus_leader.telegram.client import BotClient
from topicbus_leader.telegram.pacing import Pacer
from topicbus_leader.telegram.poller import Poller
from topicbus_leader.telegram.sender import Sender
from topicbus_leader.telegram.toasts import Toasts
from topicbus_leader.workspaces import admission
from topicbus_leader.workspaces.deleter import Deleter
from topicbus_leader.workspaces.planner import Phase
from topicbus_leader.workspaces.reconciler import Reconciler
from topicbus_leader.workspaces.recovery import Recovery
from topicbus_leader.workspaces.topics import Topics
from topicbus_shared.database import Database
from topicbus_shared.waiting import alongside, race

log = logging.getLogger(__name__)

_LOOK_S = 0.25
_LINGER_S = 3.0  # How long a promoted leader outlives its last follower,
_LINGER_BUSY_S = 60.0  # and how long if it still has messages to send or a topic to tidy.


class Leader:
    def __init__(self, site: Site, db: Database, client: BotClient, taps: Taps) -> None:
        self._site = site
        self._db = db
        self._client = client
        self._problems = problems = Problems()
        self._poller = Poller(db, client, site.settings, problems)
        self._pacer = pacer = Pacer(db, site.settings.send_rate)
        self._topics = Topics(db, client, pacer, self._poller)
        self._recovery = Recovery(db, site, problems)
        self._previews = Previews(db, client, pacer, site.settings.activity)
        self.sender = Sender(db, client, pacer, self._topics, problems)
        registry = Registry(db, site, self._recovery, self._previews)
        self.desk = Desk(db, site, client, registry, taps, self._recovery, problems)

    async def run(self) -> None:
        await race(
            self._talk(), self._recovery.run(), keep_pruning(self._db, self._site.settings.transcript_days)
        )

    async def outlive_use(self) -> None:
        """Returns when a promoted leader is no longer wanted."""
        idle_s = 0.0
        while not self.desk.standbys:
            await asyncio.sleep(_LOOK_S)
            idle_s = 0.0 if len(self.desk.registry) else idle_s + _LOOK_S
            is_busy = outbox.lanes(self._db.read) or store.phase(self._db.read) != Phase.STABLE
            if idle_s > (_LINGER_BUSY_S + self._site.settings.exit_grace if is_busy else _LINGER_S):
                log.info("No follower is left")
                return
        log.info("Yielding to the leader started by hand (pid %d)", self.desk.standbys[0])

    async def _talk(self) -> None:
        """Everything that needs Telegram. The bus serves without it."""
        settings = self._site.settings
        if settings.owner is None:
            self._problems.report(
                "owner",
                "No `owner` is set, so the bot serves nobody. Write to the bot and its log shows your "
                "user id; set `owner` to it, and restart the leader.",
            )
        username, private_topics = await self._poller.identify()
        await self._db.write(
            "bot.identify", lambda tx: admission.settle_chat(tx, settings, username, private_topics)
        )
        log.info("Polling as @%s", username)
        toasts = Toasts(self._client)
        parts = [self._poller.run(Router(self._site).route, toasts.show), toasts.run()]
        parts.append(Deleter(self._db, self._site.home, self._topics, self._poller).run())
        if settings.chat_id is not None:
            parts += [
                self.sender.run(),
                self._previews.run(),
                finish_when_due(self._db, self._poller),
                self._topics.watch_mode(settings.chat_id),
                Reconciler(self._db, self._site, self._topics, self._problems).run(),
            ]
            if settings.dashboard:
                parts.append(
                    Dashboard(self._db, self._client, self._pacer, settings.bot_id, settings.chat_id).run()
                )
        async with alongside(self._register_menu()):
            await race(*parts)

    async def _register_menu(self) -> None:
        """One try for each epoch: the commands work without it."""
        if self._site.settings.owner is not None:
            menu = [{"command": name, "description": what} for name, what in MENU.items()]
            await self._client.call("setMyCommands", {"commands": menu})
