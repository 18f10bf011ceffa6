"""Each occurrence of a schedule enters the queue once, or is accounted for. A removed one runs no more.

One that is not queued must be counted: as skipped, or as missed if the run before it came after its time.
"""

import math
import re

from tests.chaos.story import said

NAME = "schedules"
OVERDUE_S = 60  # A run that waited longer for its leader must be marked as late.


def card_of(text):
    """The key of the schedule that this message confirms, if it does."""
    return _quoted_key(text, "⏰ Scheduled for")


def violations(story):
    for act in story.did("schedule"):
        runs = [each for each in story.occurrences if each.key == act.key]
        removal = next((each for each in story.did("unschedule") if each.key == act.key), None)
        if act.detail:
            found = [*_repeating(story, act, runs, removal)]
        else:
            found = [*_one_off(story, act, runs, removal)]
        found += _after_queueing(story, act.key, runs)
        if any(run.queued_at < run.due_at for run in runs):
            found.append("an occurrence came early")
        if removal and any(run.queued_at > removal.done_at for run in runs):
            found.append("ran after its removal")
        yield from (f"{finding}: {act.key}" for finding in dict.fromkeys(found))


def _one_off(story, act, runs, removal):
    cards = sum(card_of(message.text) == act.key for message in story.originals)
    if len(runs) > 1 or cards > 1:
        yield "an occurrence was doubled"
    elif not runs and not removal and (cards or not act.may_have_failed):
        yield "an occurrence was lost"


def _repeating(story, act, runs, removal):
    """Balances the books up to the next time that its listing last showed."""
    every_s, listed = act.detail, story.listed.get(act.key)
    if listed is None or (removal and removal.at > listed.next_at + OVERDUE_S):
        yield "an occurrence was lost"
        return
    first_at = min([listed.next_at, *(run.due_at for run in runs)])
    if first_at > act.done_at + every_s + 1:  # Nothing can keep the first from running.
        yield "an occurrence was lost"
    beats = [round((run.due_at - first_at) / every_s, 3) for run in runs]
    if len(set(beats)) < len(beats) or any(beat % 1 for beat in beats):
        yield "an occurrence was doubled"
        return
    past = [run for run in runs if run.due_at < listed.next_at]
    missed = sum(max(0, math.floor((run.queued_at - run.due_at) / every_s)) for run in past)
    unexplained = round((listed.next_at - first_at) / every_s) - len(past) - missed - listed.skipped
    if unexplained:
        yield "an occurrence was lost" if unexplained > 0 else "an occurrence was doubled"
    elif (listed.runs, listed.missed) != (len(past), missed) or listed.late > _late(story.shown, act.key):
        yield "its listing miscounts"
    if listed.skipped and not any(_quoted_key(m.text, "⏭ Skipped the") == act.key for m in story.shown):
        yield "skipped in silence"


def _after_queueing(story, key, runs):
    """A schedule's messages are all alike, so a marked one may be a repeat or a first arrival."""
    answered = sum(run.state == "answered" for run in runs)
    if (
        len(story.runs[key]) > len(runs)
        or _announced(story.originals, key) > len(runs)
        or _answers(story.originals, key) > answered
    ):
        yield "an occurrence was doubled"
    if (
        any(run.state not in ("answered", "interrupted") for run in runs)
        or min(len(story.runs[key]), _answers(story.shown, key)) < answered
    ):
        yield "an occurrence was lost"
    elif _announced(story.shown, key) < len(runs):
        yield "ran unannounced"
    elif _late(story.shown, key) < sum(run.queued_at > run.due_at + OVERDUE_S for run in runs):
        yield "late, and not marked"


def _announced(messages, key):
    return _late(messages, key) + sum(_quoted_key(each.text, "⏰ Scheduled (") == key for each in messages)


def _late(messages, key):
    return sum(_quoted_key(each.text, "⏰ Scheduled, late") == key for each in messages)


def _answers(messages, key):
    return sum(key in said(each.text, "echo:") for each in messages)


def _quoted_key(text, start):
    return found[0] if text.startswith(start) and (found := re.search(r"\bk\d+", text)) else ""


def tally(story):
    schedules = story.did("schedule")
    return {
        "one-off": sum(not act.detail for act in schedules),
        "repeating": sum(bool(act.detail) for act in schedules),
        "removed": len(story.did("unschedule")),
        "occurrences queued": len(story.occurrences),
        "late": sum(_late(story.originals, act.key) for act in schedules),
        "skipped": sum(each.skipped for each in story.listed.values()),
        "missed": sum(each.missed for each in story.listed.values()),
    }
