"""A restless user of one agent: the scenes that they begin, and how they react to what the topic shows."""

import itertools
import math
import os
import re
import time

from tests.chaos.agent import OPTIONS
from tests.chaos.checks.approvals import REQUEST
from tests.chaos.phone import PREVIEW, turn_of
from tests.chaos.timeline import until

# Each is a method of `User`, with how often it comes.
SCENES = {
    "approval": 3,
    "steer": 3,
    "limit": 1,
    "steered_limit": 1,
    "waking": 2,
    "upload": 1,
    "download": 1,
    "stop": 1,
    "gesture": 2,
    "queue_list": 1,
    "clear": 1,
    "rename": 1,
    "archive": 1,
    "tidy": 1,
}
_LONG_LIMIT_S = 3600
_START_WAIT_S = 10
_BUTTON_ACTS = {"Stop": "stop", "Skip": "skip", "Move": "move ahead", "Send": "send now"}
_titles = itertools.count()


class User:
    def __init__(self, phone, timeline, rng):
        self.phone = phone
        self._timeline = timeline
        self._rng = rng
        self._name = phone.workspace.name

    def story(self, kills):
        return self.phone.story(kills)

    # Scenes

    def approval(self):
        self.phone.write("prompt", "ask")

    def steer(self):
        yield from self._work()
        for _ in range(self._rng.choice([1, 1, 2])):
            yield self._moment()
            self.phone.write("steer", "/steer note")

    def limit(self):
        self.phone.write("prompt", "limit", self._rng.choice([0.3, _LONG_LIMIT_S]))
        self._say()

    def waking(self):
        self.phone.write("prompt", "wake", self._rng.choice([0, 0.02, 0.1, 0.5]))
        if self._rng.random() < 0.3:
            yield self._moment()
            self._say()

    def upload(self):
        self.phone.attach([os.urandom(self._size()) for _ in range(self._rng.choice([1, 1, 2]))])

    def download(self):
        self.phone.write("prompt", "send", self._size())

    def steered_limit(self):
        """The message joins a turn that then fails, so it must come again with the rerun."""
        key = self.phone.write("prompt", "stumble", 0.3)
        yield from self._started(key)
        self.phone.write("steer", "/steer note")

    def stop(self):
        yield from self._work()
        yield self._moment()
        self.phone.command("stop", "/stop")

    def gesture(self):
        yield from self._work()
        key = [self._say(), self._say()][-1]
        yield self._moment()
        match self._rng.randrange(3):
            case 0:
                self.phone.react(key, "👎", "skip")
            case 1:
                self.phone.react(key, "👍", "move ahead")
            case _:
                self.phone.edit(key, "amended")

    def queue_list(self):
        yield from self._work(1)
        self._say()
        self.phone.command("list", "/queue")

    def clear(self):
        yield from self._work(1)
        self._say()
        self.phone.command("ask to clear", "/clear")

    def rename(self):
        title = f"{self._name} {next(_titles)}"
        if self._rng.random() < 0.5:
            self.phone.command("rename", f"/name {title}", title)
        else:
            yield from self.phone.run(
                "rename", "workspace", "update", self._name, "--title", title, detail=title
            )

    def archive(self):
        yield from self._order("archive")
        self._say()
        yield 2 * self._moment()
        while (yield from self._order("unarchive")).may_have_failed:
            yield 0.5

    def tidy(self):
        yield from self._order(self._rng.choice(["pin", "unpin", "snooze", "wake", "settle"]))

    # Reactions

    def look(self):
        for message in self.phone.look():
            if message.buttons:
                self._timeline.later(self._moment() / 2, self._react, message)

    def _react(self, message):
        """The message is as it was first seen, so a tap may come too late, as on a slow phone."""
        key, chance = self.phone.key_of(message), self._rng.random()
        if request := REQUEST.match(message.text):
            yield from self._answer(message, request[1])
        elif "Resume now" in message.buttons and message.text.startswith("❌"):
            # A short limit gets a long pause too, if it was over before its follower read of it.
            if "in a moment" not in message.text or chance < 0.3:
                yield from self._resume(message, key)
        elif message.text.startswith("⚡") and key and chance < 0.5:
            for label in self._rng.choices(["Retry", "Continue"], k=self._rng.choice([1, 2])):
                self.phone.tap(message, label, "retry", key, turn_of(message))
        elif "Drop" in message.buttons:
            self.phone.tap(message, "Drop", "clear")
        elif "Unarchive" in message.buttons and chance < 0.3:
            self.phone.tap(message, "Unarchive", "unarchive")
        elif key.startswith("c") or (message.text.startswith(PREVIEW) and chance < 0.1):
            self._change_queue(message, key)

    def _answer(self, message, name):
        chance = self._rng.random()
        if chance < 0.15:
            self.phone.record("reject in words", name, "Reject")
            self.phone.write("steer", "note", reply_to=message)
        elif chance < 0.2:
            self.phone.command("stop", "/stop")
        for label in self._rng.sample(list(OPTIONS), self._rng.choice([1, 1, 2])):
            self.phone.tap(message, label, "choose", name, label)
            yield self._moment() / 4

    def _resume(self, message, key):
        """Resumes in two ways, of which only one may count."""
        yield self._moment()
        match self._rng.randrange(4):
            case 0:
                self.phone.tap(message, "Retry", "rerun", key)
            case 1:
                self.phone.tap(message, "Don't resume", "stay paused", key)
            case 2:
                yield from self._order("resume")
        self.phone.tap(message, "Resume now", "resume", key)

    def _change_queue(self, message, key):
        """Taps a button of a preview, or of the reply to /queue."""
        labels = [label for label in message.buttons if re.fullmatch(r"Stop|(Skip|Move|Send)[ \w]*", label)]
        if not labels:
            return
        label = self._rng.choice(labels)
        if key.startswith("c"):
            start = rf"{place[0]}\." if (place := re.search(r"\d+", label)) else "▶️"
            if not (line := re.search(rf"^{start} .*?\w (k\d+)", message.text, re.MULTILINE)):
                return  # A self-started or a continued turn, whose line shows no key.
            key = line[1]
        self.phone.tap(message, label, _BUTTON_ACTS[label[:4]], key)

    def _order(self, verb):
        """Makes an admin request from the chat or the terminal. Returns its act, once it is dealt with."""
        if self._rng.random() < 0.3:
            return (yield from self.phone.run(verb, "workspace", verb, self._name))
        act = self.phone.command(verb, f"/{verb}")
        yield from until(lambda: act.done_at < math.inf)
        return act

    def _say(self):
        return self.phone.write("prompt", "say")

    def _work(self, seconds=0.5):
        """Begins a turn that takes a while. Mostly it waits until that runs, for the next act to meet it."""
        key = self.phone.write("prompt", "work", f"{self._rng.uniform(0.3, 2) * seconds:.2f}")
        if self._rng.random() < 0.8:
            yield from self._started(key)

    def _started(self, key):
        gives_up_at = time.monotonic() + _START_WAIT_S  # It may have been skipped or cleared.
        yield from until(lambda: self.phone.has_started(key) or time.monotonic() > gives_up_at)

    def _moment(self):
        return self._rng.uniform(0, 0.4)

    def _size(self):
        return self._rng.choice([1, 5_000, 100_000, 100_000, 1_500_000])
