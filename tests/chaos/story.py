"""The outside evidence of one workspace: what the user did, what its agent logged, what its topic showed.

Each prompt has a key, such as `k7`. All times are of the machine's monotonic clock.
"""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

_ENDINGS = {
    "⚡ This turn was interrupted": "interrupted",
    "⏹ Stopped": "stopped",
    "⏭ Skipped": "skipped",
    "↪️ Sent to the running turn": "joined",
    "❌ This turn failed": "failed",
}


@dataclass
class Act:
    """Something that the user did."""

    what: str
    key: str = ""  # The prompt, request or file that it was about.
    detail: object = None
    at: float = 0
    done_at: float = math.inf  # By when a leader had dealt with it: it confirmed the update, or replied.
    way: str = "chat"  # Or "button", or "terminal".
    may_have_failed: bool = False  # A command that got no reply from a leader.

    def may_fall_between(self, start, end):
        return self.at < end and self.done_at > start


@dataclass(frozen=True)
class Heard:
    """A line of the agent's log."""

    what: str
    key: str
    detail: object = None
    at: float = 0
    pid: int = 0


@dataclass(frozen=True)
class Shown:
    """A message from the bot, other than a preview, as it was last seen."""

    text: str
    key: str = ""  # Of the user's message that it replies to.
    buttons: tuple[str, ...] = ()
    file: tuple[str, str] | None = None  # Its name and digest.
    is_repeat: bool = False  # It is marked as one, and its original is in the topic.


@dataclass(frozen=True)
class GitStep:
    """An "edit", a "diff", an "undo" or a "take back", with the text of each file before and after it."""

    what: str
    subject: str  # An edit's key, or else the message that says which turns are meant.
    result: str
    before: dict[str, str] = field(default_factory=dict)
    after: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Occurrence:
    """A turn that a schedule queued, as `topicbus history` shows it."""

    key: str  # Its schedule's.
    due_at: float
    queued_at: float
    state: str = "answered"


@dataclass(frozen=True)
class Listed:
    """A repeating schedule, as `topicbus schedule list` last showed it."""

    next_at: float
    runs: int
    late: int = 0
    skipped: int = 0
    missed: int = 0


@dataclass
class Story:
    acts: list[Act] = field(default_factory=list)
    heard: list[Heard] = field(default_factory=list)
    shown: list[Shown] = field(default_factory=list)
    kills: int = 0  # Of its follower.
    title: str = ""  # Its topic's, at the end.
    inbox: dict[str, str] = field(default_factory=dict)  # The digest of each file there, at the end.
    git_steps: list[GitStep] = field(default_factory=list)
    occurrences: list[Occurrence] = field(default_factory=list)
    listed: dict[str, Listed] = field(default_factory=dict)  # By key.

    def did(self, *kinds):
        return [act for act in self.acts if act.what in kinds]

    def logged(self, *kinds):
        return [line for line in self.heard if line.what in kinds]

    def keys(self, *kinds):
        return {act.key for act in self.did(*kinds)}

    @cached_property
    def originals(self):
        return [message for message in self.shown if not message.is_repeat]

    @cached_property
    def prompts(self):
        """The act that sent each prompt, in order."""
        return {act.key: act for act in self.did("prompt", "steer")}

    @cached_property
    def runs(self):
        """Each time that the agent was given a prompt: as a turn, or to steer one."""
        runs = defaultdict(list)
        for line in self.logged("prompt", "steered"):
            runs[line.key].append(line)
        return runs

    @cached_property
    def replies(self):
        replies = defaultdict(list)
        for message in self.originals:
            replies[message.key].append(message.text)
        return replies

    @cached_property
    def endings(self):
        """How each prompt's turns ended, as its topic tells it."""
        endings = defaultdict(list)
        for key in self.prompts:
            for ending in filter(None, map(_ending, self.replies[key])):
                if ending == "stopped" and endings[key][-1:] == ["answered"]:
                    endings[key].pop()  # A stopped turn keeps the answer so far.
                endings[key].append(ending)
        return endings

    def was_told(self, key, *phrases):
        return any(phrase in text for text in self.replies[key] for phrase in phrases)


def said(text, word):
    """What follows this word at the start of each line. A request only quotes what the agent has said."""
    return [] if text.startswith("🔐") else re.findall(rf"^{word} (\w+)", text, re.MULTILINE)


def _ending(text):
    if said(text, "echo:"):
        return "answered"
    ending = next((name for start, name in _ENDINGS.items() if text.startswith(start)), None)
    return "limited" if ending == "failed" and "⏸ Paused" in text else ending
