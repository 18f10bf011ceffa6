"""A chat's contents: its threads and their messages. No rule of the Bot API lives here."""

from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Literal

from topicbus_simulator import limits
from topicbus_simulator.frozen import Json
from topicbus_simulator.records import Account, Message, Topic

BotStatus = Literal["administrator", "member", "restricted", "kicked"]


@dataclass(frozen=True, slots=True)
class Draft:
    text: str
    entities: list[Json]
    until: float
    id: int
    can_stop: bool
    keep_on_stop: bool


@dataclass(slots=True)
class Thread:
    """The messages, chat action and draft of one topic. If `topic` is None, those outside all topics."""

    topic: Topic | None = None
    messages: OrderedDict[int, Message] = field(default_factory=OrderedDict)
    action: str = ""
    action_until: float = 0
    draft: Draft | None = None

    def live_draft(self, now: float) -> Draft | None:
        return self.draft if self.draft and self.draft.until > now else None


@dataclass(slots=True)
class Chat:
    """A private chat or a group. It owns its threads, and the index from message ids to threads."""

    id: int
    title: str
    user: Account | None = None
    """The bot's partner in a private chat; None in a group."""
    is_forum: bool = False
    started: bool = True
    bot_status: BotStatus = "member"
    """In a private chat, "kicked" means that the user blocked the bot."""
    refusal: str | None = None
    """Why Telegram refuses all that the bot writes here, if it does."""
    migrated_to: int | None = None
    is_basic: bool = False
    """A group that is no supergroup. Once it has been upgraded, `migrated_to` is set and nobody can write."""
    last_message_id: int = 0
    last_bot_id: int | None = None
    pinned_id: int | None = None
    threads: dict[int | None, Thread] = field(default_factory=lambda: {None: Thread()})
    _thread_of_message: OrderedDict[int, Thread] = field(default_factory=OrderedDict)

    @property
    def is_private(self) -> bool:
        return self.user is not None

    @property
    def bot_is_admin(self) -> bool:
        return self.bot_status == "administrator"

    def topics(self) -> list[Topic]:
        return [thread.topic for thread in self.threads.values() if thread.topic]

    def topic(self, thread_id: int) -> Topic | None:
        thread = self.threads.get(thread_id)
        return thread.topic if thread else None

    def find(self, message_id: int | None) -> Message | None:
        if message_id is None or message_id not in self._thread_of_message:
            return None
        return self._thread_of_message[message_id].messages[message_id]

    def put(self, message: Message) -> None:
        """Adds a message, or replaces the one with the same id."""
        thread = self._thread_of_message[message.message_id] = self.threads[message.thread_id]
        thread.messages[message.message_id] = message
        if len(self._thread_of_message) > limits.MESSAGES_PER_CHAT:
            self.remove(next(iter(self._thread_of_message)))

    def remove(self, message_id: int) -> None:
        del self._thread_of_message.pop(message_id).messages[message_id]

    def remove_topic(self, thread_id: int) -> None:
        for message_id in self.threads.pop(thread_id).messages:
            del self._thread_of_message[message_id]
