"""The user's hands and eyes in one workspace's topic. It records the `Story` that the checks read."""

import hashlib
import itertools
import json
import re
import time

from tests.chaos.checker import REPEAT
from tests.chaos.story import Act, Heard, Shown, Story
from tests.chaos.timeline import until

PREVIEW = ("⏳ Working", "✋ Waiting", "🕓 ", "⏸ Waiting")
_LATE_REQUEST_S = 15  # A request that got no reply may still wait in a paused leader's socket.
_numbers = itertools.count()


def log_of(cluster, name):
    """The agent's log. It is outside the workspace, so that no checkpoint holds it."""
    return cluster.root / f"{name}.heard"


def is_marked(message):
    return REPEAT.strip() in message.text


def first_text(message):
    """Its text without a repeat mark, and without the verdict that an edit may have added below that."""
    return message.text.partition(REPEAT.strip())[0].strip()


def digest(data):
    return hashlib.sha256(data).hexdigest()


class Phone:
    def __init__(self, workspace, on_act):
        """`on_act` is called with the workspace's name after each act that a kill may be aimed at."""
        self.workspace = workspace
        self.cluster = workspace.cluster
        self.acts = []
        self._on_act = on_act
        self._thread_id = workspace.topic.thread_id  # Its title changes.
        self._sent = {}  # The user's message for each key.
        self._keys = {}  # The key of each of the user's messages, by id.
        self._unconfirmed = []
        self._last_id = 0
        self._identities = set()
        self._repeats = set()
        self._files = {}

    def new_key(self):
        return f"k{next(_numbers)}"

    def write(self, what, words, argument="", detail=None, reply_to=None):
        """Sends a prompt: the words, a new key and the argument. Returns the key."""
        key = self.new_key()
        text = f"{words} {key} {argument}".strip()
        self._note(key, self.cluster.user.say(text, thread_id=self._thread_id, reply_to=reply_to))
        return self.record(what, key, detail).key

    def attach(self, contents):
        """Sends a prompt with these files, as an album if they are several."""
        key = self.new_key()
        self.record("prompt", key)
        for number, data in enumerate(contents):
            name, caption = f"{key}-{number}.bin", None if number else f"read {key}"
            album = key if len(contents) > 1 else None
            message = self.cluster.user.send_document(
                name, data, caption, thread_id=self._thread_id, media_group_id=album
            )
            self._note(key, message)
            self.record("attach", key, (name, digest(data)))

    def command(self, what, text, detail=None):
        """Sends a slash command. Its replies have the act's key."""
        key, began = f"c{next(_numbers)}", time.monotonic()
        self._note(key, self.cluster.user.say(text, thread_id=self._thread_id))
        return self.record(what, "" if what == "stop" else key, detail, at=began)

    def tap(self, message, label, what, key="", detail=None):
        self.record(what, key, detail, "button")
        self.cluster.user.tap(message, label)

    def react(self, key, emoji, what):
        self.cluster.user.react(self._sent[key], emoji)
        self.record(what, key)

    def edit(self, key, addition):
        self.cluster.user.edit(self._sent[key], f"{self._sent[key].text} {addition}")
        self.record("edit", key, addition)

    def run(self, what, *arguments, key="", detail=None):
        """A step that runs a `topicbus` command to its end. Returns its act."""
        self.acts.append(
            act := Act(what, key, detail, time.monotonic(), way="terminal", may_have_failed=True)
        )
        process = self.cluster.spawn(*arguments)
        yield from until(lambda: not process.running)
        act.may_have_failed = process.popen.returncode != 0 and "(rule: " not in process.log
        act.done_at = time.monotonic() + _LATE_REQUEST_S * act.may_have_failed
        return act

    def record(self, what, key="", detail=None, way="chat", at=None):
        self.acts.append(act := Act(what, key, detail, at or time.monotonic(), way=way))
        self._unconfirmed.append(act)
        if what != "prompt":
            self._on_act(self.workspace.name)
        return act

    def look(self):
        """Returns the bot's messages that are new since the last look, with previews."""
        if self._unconfirmed and not self.cluster.sim.pending_updates():
            for act in self._unconfirmed:
                act.done_at = time.monotonic()
            self._unconfirmed.clear()
        newest_first = itertools.takewhile(lambda m: m.message_id > self._last_id, reversed(self.messages()))
        new = list(newest_first)[::-1]
        for message in new:
            self._last_id = message.message_id
            identity = self._identity(message)
            # Only a tap takes away an interruption's buttons, so its original has been seen.
            was_tapped = message.text.startswith("⚡") and not message.buttons
            if is_marked(message) and (was_tapped or identity in self._identities):
                self._repeats.add(message.message_id)
            self._identities.add(identity)
            if message.attachment and message.attachment.name not in ("changes.patch", "changes.html"):
                # Now, since the simulator forgets old files.
                data = self.cluster.sim.file_data(message)
                self._files[message.message_id] = (message.attachment.name, digest(data))
        return new

    def messages(self):
        return [m for m in self.cluster.sim.messages(self.cluster.chat_id, self._thread_id) if m.from_bot]

    def has_started(self, key):
        return f'"prompt", "{key}"' in self._read_log()

    def key_of(self, message):
        """The key of the prompt or command that a message replies to."""
        return self._keys.get(message.reply_to, "")

    def story(self, kills):
        """The evidence up to the last look."""
        lines = self._read_log().split("\n")[:-1]  # The agent may be writing the last.
        heard = [Heard(what, key, detail, at, pid) for at, what, key, detail, pid in map(json.loads, lines)]
        shown = [
            Shown(
                message.text.replace(REPEAT, ""),
                self.key_of(message),
                tuple(message.buttons),
                self._files.get(message.message_id),
                message.message_id in self._repeats,
            )
            for message in self.messages()
            if message.message_id <= self._last_id and not message.text.startswith(PREVIEW)
        ]
        topics = self.cluster.sim.topics(self.cluster.chat_id)
        title = next((topic.name for topic in topics if topic.thread_id == self._thread_id), "")
        return Story(list(self.acts), heard, shown, kills, title, self._inbox())

    def _read_log(self):
        log = log_of(self.cluster, self.workspace.name)
        return log.read_text() if log.exists() else ""

    def _inbox(self):
        files = {}
        for file in self.workspace.path.glob(".topicbus/inbox/*/*"):
            try:
                files[file.name] = digest(file.read_bytes())
            except FileNotFoundError:  # A temporary one, of a download that is under way.
                continue
        return files

    def _note(self, key, message):
        self._sent.setdefault(key, message)
        self._keys[message.message_id] = key

    def _identity(self, message):
        """What a message shares with its repeat, even if one of them has been edited since."""
        text = first_text(message)
        if text.startswith("⚡"):  # A prompt can be interrupted again after a Retry.
            return turn_of(message)
        if re.match("🔐|❌", text):
            text = text.partition("\n")[0]
        return (message.attachment.name if message.attachment else text), message.reply_to


def turn_of(message):
    """Tells apart the turns of one prompt, by the data of a button under their messages."""
    return message.keyboard[0][0]["callback_data"] if message.keyboard else message.message_id
