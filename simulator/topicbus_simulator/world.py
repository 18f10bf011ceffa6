"""Everything the simulated Telegram knows, and the changes that the bot and the users both make to it."""

import secrets
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from threading import RLock
from typing import Any, Literal

from topicbus_simulator import limits, wire
from topicbus_simulator.chats import BotStatus, Chat, Thread
from topicbus_simulator.files import FileStore
from topicbus_simulator.frozen import Json, freeze
from topicbus_simulator.records import Account, Message, Topic
from topicbus_simulator.updates import UpdateQueue

TOPIC_COLORS = (7322096, 16766590, 13338331, 9367192, 16749490, 16478047)
TAP_WINDOW_S = 30

UpgradeSide = Literal["old", "new"]


@dataclass(slots=True)
class Tap:
    """A button press. Unlike the other values it is live: `answer` is None until the bot answers."""

    id: str
    at: float
    answer: str | None = None
    alert: bool = False


@dataclass(slots=True)
class Bot:
    """The bot's account and token, its update queue, its command menus, and the taps that it may answer."""

    account: Account
    updates: UpdateQueue
    token: str = ""
    commands: dict[str, list[Json]] = field(default_factory=dict)
    taps: OrderedDict[str, Tap] = field(default_factory=OrderedDict)

    def issue_token(self) -> None:
        self.token = f"{self.account.id}:{secrets.token_urlsafe(26)}"


def clean_topic_name(name: str) -> str:
    return " ".join(name.split())[: limits.TOPIC_NAME_CHARS].rstrip()


class World:
    """Owns the bot, the chats and the files. Several threads share it, so hold `lock` for every use."""

    def __init__(self, clock: Callable[[], float], private_topics: bool) -> None:
        self.lock = RLock()
        self.clock = clock
        self.private_topics = private_topics
        self.privacy_mode = True
        self.same_name_notices = False
        self.chats: dict[int, Chat] = {}
        self.files = FileStore()
        self.local_files: Path | None = None
        self.version = 0
        self.watchers: list[Callable[[], object]] = []
        self._serials = count(1)
        self._bot_numbers = count(1)
        self._private_thread_ids = count(70_001)
        self.bot = self._new_bot()
        self.owner = self.add_user("You", started=True)

    def changed(self) -> None:
        """Wakes the chat pages that wait for a change. Each watcher is called once, and then removed."""
        self.version += 1
        while self.watchers:
            self.watchers.pop()()

    def new_account(self, name: str) -> Account:
        return Account(5_000_000_000 + next(self._serials), name)

    def add_user(self, name: str, started: bool) -> Account:
        account = self.new_account(name)
        self.chats[account.id] = Chat(account.id, name, account, started=started)
        return account

    def add_group(self, title: str, forum: bool, bot_status: BotStatus) -> Chat:
        chat_id = -1_002_000_000_000 - next(self._serials)
        # A topic's id is that of its first message, and id 1 is reserved for the General topic.
        self.chats[chat_id] = Chat(chat_id, title, is_forum=forum, bot_status=bot_status, last_message_id=1)
        self.changed()
        return self.chats[chat_id]

    def add_basic_group(self, title: str, bot_status: BotStatus) -> Chat:
        chat_id = -4_000_000_000 - next(self._serials)
        self.chats[chat_id] = Chat(chat_id, title, bot_status=bot_status, is_basic=True)
        self.changed()
        return self.chats[chat_id]

    def upgrade_group(self, old: Chat, forum: bool, announce: Sequence[UpgradeSide]) -> Chat:
        if not old.is_basic or old.migrated_to is not None:
            raise ValueError(f"chat {old.id} is not a basic group")
        new = self.add_group(old.title, forum, old.bot_status)
        old.refusal, old.migrated_to = "group chat was upgraded to a supergroup chat", new.id
        notices = {
            "old": (old, {"migrate_to_chat_id": new.id}),
            "new": (new, {"migrate_from_chat_id": old.id}),
        }
        for chat, service in (notices[side] for side in announce):
            self.post(chat, None, self.owner, service=freeze(service))
        return new

    def replace_bot(self) -> None:
        self.bot = self._new_bot()
        for chat in list(self.chats.values()):
            if chat.is_private:
                self.chats[chat.id] = Chat(chat.id, chat.title, chat.user, started=chat.started)
        self.changed()

    def chat(self, chat_id: int) -> Chat:
        if chat_id not in self.chats:
            raise ValueError(f"there is no chat {chat_id}")
        return self.chats[chat_id]

    def has_topics(self, chat: Chat) -> bool:
        return self.private_topics if chat.is_private else chat.is_forum

    def set_bot_status(self, chat: Chat, by: Account, status: BotStatus) -> None:
        if status == chat.bot_status:
            return
        change = {
            "chat": wire.chat(chat),
            "from": wire.user(by),
            "date": int(self.clock()),
            "old_chat_member": wire.member(self.bot.account, chat.bot_status),
            "new_chat_member": wire.member(self.bot.account, status),
        }
        chat.bot_status = status
        self.bot.updates.offer("my_chat_member", change)

    def post(self, chat: Chat, thread_id: int | None, sender: Account, **content: Any) -> Message:
        """Adds a message, and passes it to the bot if the bot may see it."""
        chat.last_message_id += 1
        has_reply_chains = not (chat.is_private or chat.is_forum or chat.is_basic)
        if has_reply_chains and (target := chat.find(content.get("reply_to"))):
            content["reply_root"] = target.reply_root or target.message_id
        message = Message(chat.last_message_id, chat.id, thread_id, sender, int(self.clock()), **content)
        thread = chat.threads[thread_id]
        if sender.is_bot:
            thread.draft, thread.action_until, chat.last_bot_id = None, 0, sender.id
        self.update(chat, message)
        self.announce("message", chat, message)
        return message

    def update(self, chat: Chat, message: Message) -> Message:
        chat.put(message)
        self.changed()
        return message

    def announce(self, kind: str, chat: Chat, message: Message) -> None:
        if self._bot_sees(chat, message):
            self.bot.updates.offer(kind, wire.message(chat, message))

    def react(self, chat: Chat, message: Message, by: Account, emoji: str | None) -> Message:
        others = tuple(pair for pair in message.reacted if pair[0] != by.id)
        return self.update(chat, replace(message, reacted=(*others, (by.id, emoji)) if emoji else others))

    def set_pinned(self, chat: Chat, message: Message, pinned: bool) -> None:
        if pinned or chat.pinned_id == message.message_id:
            chat.pinned_id = message.message_id if pinned else None
        self.update(chat, replace(message, pinned=pinned))

    def open_tap(self) -> Tap:
        taps, tap = self.bot.taps, Tap(str(10**17 + secrets.randbelow(10**18)), self.clock())
        while taps and next(iter(taps.values())).at + TAP_WINDOW_S < tap.at:
            taps.popitem(last=False)
        taps[tap.id] = tap
        return tap

    def create_topic(self, chat: Chat, by: Account, name: str, color: int = 0, **extra: Any) -> Topic:
        """Creates a topic, and posts the service message about it, which also gets the `extra` fields."""
        thread_id = next(self._private_thread_ids) if chat.is_private else chat.last_message_id + 1
        color = color or TOPIC_COLORS[(len(chat.threads) - 1) % len(TOPIC_COLORS)]
        topic = Topic(chat.id, thread_id, name, False, color, extra.get("icon_custom_emoji_id", ""), by.id)
        chat.threads[thread_id] = Thread()
        return self.change_topic(topic, by, "created", {"name": name, "icon_color": color, **extra})

    def change_topic(self, topic: Topic, by: Account, event: str, details: Json) -> Topic:
        chat = self.chats[topic.chat_id]
        chat.threads[topic.thread_id].topic = topic
        self.post(chat, topic.thread_id, by, service=freeze({f"forum_topic_{event}": details}))
        return topic

    def set_topic_closed(self, topic: Topic, by: Account, closed: bool) -> Topic:
        return self.change_topic(replace(topic, closed=closed), by, "closed" if closed else "reopened", {})

    def delete_topic(self, topic: Topic) -> None:
        self.chats[topic.chat_id].remove_topic(topic.thread_id)
        self.changed()

    def _new_bot(self) -> Bot:
        number = next(self._bot_numbers)
        username = f"topicbus_sim{number if number > 1 else ''}_bot"
        account = Account(7_000_000_000 + number, "topicbus", username, is_bot=True)
        bot = Bot(account, UpdateQueue(self.lock, self.clock))
        bot.issue_token()
        return bot

    def _bot_sees(self, chat: Chat, message: Message) -> bool:
        if chat.bot_status == "kicked" or (message.from_bot and not message.service):
            return False
        if message.service or chat.is_private or chat.bot_is_admin or not self.privacy_mode:
            return True
        if (target := chat.find(message.reply_to)) and target.sender is self.bot.account:
            return True
        commands = [each for each in message.entities if (each["type"], each["offset"]) == ("bot_command", 0)]
        if not commands:
            return False
        addressee = message.text[: commands[0]["length"]].partition("@")[2]
        if addressee:
            return addressee.lower() == self.bot.account.username
        return chat.last_bot_id == self.bot.account.id
