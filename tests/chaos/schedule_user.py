"""A user who schedules prompts, once and repeatedly, and removes some. Each schedule has a key of its own."""

import math
import re
import time

from tests.chaos.checks.schedules import OVERDUE_S, card_of
from tests.chaos.story import Listed, Occurrence
from tests.chaos.timeline import until
from topicbus_leader import api

_KEY = re.compile(r"k\d+")


class ScheduleUser:
    def __init__(self, phone, rng, mode):
        self.phone = phone
        self._rng = rng
        self._mode = mode
        self._home = phone.cluster.home
        self._workspace_id = api.read_workspace(self._home, phone.workspace.name).id
        self._clock_offset_s = time.time() - time.monotonic()
        self._cards = {}
        self._listed = {}

    def look(self):
        for message in self.phone.look():
            if key := card_of(message.text):
                self._cards.setdefault(key, message)
        for each in api.list_schedules(self._home):
            if each.every_s:
                self._listed[_KEY.search(each.text)[0]] = Listed(
                    self._monotonic(each.next_at), each.runs, each.late, each.skipped, each.missed
                )

    def story(self, kills):
        story = self.phone.story(kills)
        story.listed = dict(self._listed)
        story.occurrences = [
            Occurrence(
                _KEY.search(turn.prompt)[0],
                self._monotonic(int(turn.id.rpartition("-")[2])),
                self._monotonic(turn.sent_at),
                turn.state,
            )
            for turn in api.read_history(self._home, self._workspace_id)
        ]
        return story

    def schedule_one_offs(self, is_over):
        while not is_over():
            wait_s = self._rng.choice([1, 1, 2, 3])
            key, added_at = (yield from self._add(f"{wait_s}s", "say", every_s=0)), time.monotonic()
            if self._rng.random() < 0.3:  # Some removals come in time, and some do not.
                yield self._rng.uniform(0, wait_s)
                yield from self._remove(key)
            yield max(0, added_at + wait_s - time.monotonic())
            self.phone.record("await", key)  # A kill may be aimed at it.
            yield from self._rest(is_over)

    def schedule_repeats(self, is_over):
        while not is_over():
            every_s = self._rng.choice(self._mode.repeats_s)
            # A job that outlasts its interval has the next run wait, and the one after that skipped.
            job = self._rng.choice([("say",), ("work", min(2.5 * every_s, 5))])
            key = yield from self._add(f"every {every_s} seconds", *job, every_s=every_s)
            yield from until(lambda key=key: key in self._listed)
            for _ in range(self._rng.randint(3, 8)):
                yield from self._await_occurrence(key, is_over)
            yield from self._remove(key)
            yield min(every_s, 3) + 0.5  # So that it could run again.

    def _add(self, when, verb, argument="", *, every_s):
        """Returns the key, once the topic shows the schedule or the command has failed."""
        if every_s or self._rng.random() < 0.8:
            key = self.phone.write("schedule", f"/schedule {when} {verb}", argument, every_s)
        else:
            key, name = self.phone.new_key(), self.phone.workspace.name
            command = ("schedule", "add", name, f"{verb} {key}", "--at", when)
            if (yield from self.phone.run("schedule", *command, key=key, detail=0)).may_have_failed:
                return key
        yield from until(lambda: key in self._cards)
        return key

    def _await_occurrence(self, key, is_over):
        due_at = self._listed[key].next_at
        yield from until(lambda: is_over() or time.monotonic() > due_at - 0.1)
        self.phone.record("await", key)
        yield from until(
            lambda: is_over() or self._listed[key].next_at > due_at or time.monotonic() > due_at + OVERDUE_S
        )

    def _remove(self, key):
        if (card := self._cards.get(key)) is None:
            return
        if "Remove" in card.buttons and self._rng.random() < 0.5:
            self.phone.tap(card, "Remove", "unschedule", key)
        else:
            schedule_id = re.search(r"ID (\w+)", card.text)[1]
            self.phone.command("ask to unschedule", f"/schedule remove {schedule_id}")
            self.phone.record("unschedule", key)
        act = self.phone.acts[-1]
        yield from until(lambda: act.done_at < math.inf)

    def _rest(self, is_over):
        rested_at = time.monotonic() + self._rng.uniform(0, self._mode.rest_s / 2)
        yield from until(lambda: is_over() or time.monotonic() > rested_at)

    def _monotonic(self, unix_time):
        return unix_time - self._clock_offset_s
