"""The `Simulator`: the synchronous, thread-safe handle that tests and the demo hold."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from topicbus_simulator.botapi import BotApi
from topicbus_simulator.chats import BotStatus
from topicbus_simulator.errors import unauthorized
from topicbus_simulator.faults import Fault, FaultKind
from topicbus_simulator.frozen import Json
from topicbus_simulator.methods import find_method
from topicbus_simulator.page import Page
from topicbus_simulator.records import Call, Message, Topic
from topicbus_simulator.server import Server
from topicbus_simulator.user import User
from topicbus_simulator.world import UpgradeSide, World


class Simulator:
    """A Bot API server on 127.0.0.1, in a background thread. Its state outlives `stop`.

    `clock` gives message dates and decides what has expired. Waits, such as a poll's, take real time.
    """

    def __init__(
        self,
        port: int = 0,
        private_topics: bool = True,
        flood_limits: bool = False,
        *,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._port = port
        self._world = World(clock, private_topics)
        self._lock = self._world.lock
        self._api = BotApi(self._world, flood_limits)
        self._server: Server | None = None
        self.owner = User(self._world, self._world.owner)
        self._page = Page(self._world, self.owner)

    def start(self) -> Self:
        """Starts the server. After a `stop`, it uses the same port again."""
        if self._server is None:
            self._server = Server(self._port, self._api.routes() + self._page.routes())
            self._port = self._server.port
        return self

    def stop(self) -> None:
        server, self._server = self._server, None
        if server:
            server.stop()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def keep_files_in(self, directory: Path) -> None:
        """Acts like a self-hosted server with --local: `getFile` gives a path in `directory`, not a URL."""
        self._world.local_files = directory

    @property
    def api_url(self) -> str:
        if not self._port:
            raise RuntimeError("the simulator has no port until it is started")
        return f"http://127.0.0.1:{self._port}"

    @property
    def page_url(self) -> str:
        return self.api_url + self._page.path

    @property
    def token(self) -> str:
        return self._world.bot.token

    @property
    def bot_id(self) -> int:
        return self._world.bot.account.id

    @property
    def bot_username(self) -> str:
        return self._world.bot.account.username or ""

    # People and chats

    def add_user(self, name: str, *, started: bool = False) -> User:
        """Adds a user. Unless `started`, the bot cannot write to them until they have written to it."""
        with self._lock:
            return User(self._world, self._world.add_user(name, started))

    def add_group(self, title: str, forum: bool = True, bot_admin: bool = True) -> int:
        with self._lock:
            return self._world.add_group(title, forum, "administrator" if bot_admin else "member").id

    def add_basic_group(self, title: str, bot_admin: bool = True) -> int:
        """Adds a group that is no supergroup, and so can have no topics."""
        with self._lock:
            return self._world.add_basic_group(title, "administrator" if bot_admin else "member").id

    def upgrade_group(
        self, chat_id: int, forum: bool = True, *, announce: Sequence[UpgradeSide] = ("old", "new")
    ) -> int:
        """Turns a basic group into a supergroup, and returns its new id.

        `announce` is the chats that get their service message, in order. Leave one out to lose it.
        """
        with self._lock:
            return self._world.upgrade_group(self._world.chat(chat_id), forum, announce).id

    def set_bot_status(self, chat_id: int, status: BotStatus) -> None:
        """Promotes, demotes, mutes or removes the bot in a group."""
        with self._lock:
            self._world.set_bot_status(self._world.chat(chat_id), self._world.owner, status)

    # What happened

    def topics(self, chat_id: int) -> list[Topic]:
        with self._lock:
            return self._world.chat(chat_id).topics()

    def messages(self, chat_id: int, thread_id: int | None = None) -> list[Message]:
        """Lists a thread's messages, oldest first, without service messages. A deleted topic has none."""
        with self._lock:
            thread = self._world.chat(chat_id).threads.get(thread_id)
            messages = list(thread.messages.values()) if thread else []
        return [message for message in messages if not message.service]

    def draft(self, chat_id: int, thread_id: int | None = None) -> str | None:
        with self._lock:
            thread = self._world.chat(chat_id).threads.get(thread_id)
            draft = thread.live_draft(self._world.clock()) if thread else None
            return draft.text if draft else None

    def file_data(self, message: Message) -> bytes:
        with self._lock:
            stored = self._world.files.get(message.attachment.file_id) if message.attachment else None
        if stored is None:
            raise ValueError(f"message {message.message_id} has no stored file")
        return stored.data

    def calls(self, method: str | None = None) -> list[Call]:
        with self._lock:
            calls = self._api.calls.all()
        if method is None:
            return calls
        name = known.name if (known := find_method(method)) else method
        return [call for call in calls if call.method == name]

    def clear_calls(self) -> None:
        with self._lock:
            self._api.calls.clear()

    def pending_updates(self) -> int:
        with self._lock:
            return self._world.bot.updates.pending()

    def throttled_calls(self) -> int:
        """Counts the calls that the flood limits have delayed or refused."""
        with self._lock:
            return self._api.flood.throttled if self._api.flood else 0

    # What Telegram or the bot's owner can do to a running bot

    def inject_update(self, body: Json) -> int:
        """Queues any JSON object as an update, whatever `allowed_updates` says. Returns its update id."""
        with self._lock:
            return self._world.bot.updates.push(body)

    def restart_update_ids(self, first_id: int) -> None:
        with self._lock:
            self._world.bot.updates.restart_ids(first_id)

    def set_webhook(self, url: str | None) -> None:
        with self._lock:
            self._world.bot.updates.set_webhook(url or "")

    def set_private_topics(self, enabled: bool) -> None:
        with self._lock:
            self._world.private_topics = enabled
            self._world.changed()

    def set_privacy_mode(self, enabled: bool) -> None:
        with self._lock:
            self._world.privacy_mode = enabled

    def set_same_name_notices(self, enabled: bool) -> None:
        """Makes renaming a topic to its own name succeed and post a notice, as Telegram may."""
        with self._lock:
            self._world.same_name_notices = enabled

    def set_chat_refusal(
        self, chat_id: int, reason: str | None, *, migrate_to_chat_id: int | None = None
    ) -> None:
        """Refuses all that the bot writes in the chat, with a reason such as "PEER_FLOOD". None ends that."""
        with self._lock:
            chat = self._world.chat(chat_id)
            chat.refusal, chat.migrated_to = reason, migrate_to_chat_id

    def revoke_token(self) -> str:
        with self._lock:
            self._world.bot.updates.end_poll(unauthorized())
            self._world.bot.issue_token()
            return self.token

    def replace_bot(self) -> str:
        with self._lock:
            self._world.bot.updates.end_poll(unauthorized())
            self._world.replace_bot()
            return self.token

    # Faults

    def fail(
        self,
        kind: FaultKind,
        method: str | None = None,
        times: int | None = 1,
        seconds: float | None = None,
        retry_after: int = 1,
        when: Callable[[Json], object] | None = None,
        reason: str = "",
    ) -> Fault:
        """Makes calls that arrive from now on fail. `when` runs in the server's thread."""
        fault = Fault(self._lock, kind, method, times, seconds, retry_after, when, reason)
        with self._lock:
            self._api.faults.active.append(fault)
        return fault

    def clear_faults(self) -> None:
        with self._lock:
            self._api.faults.active.clear()
