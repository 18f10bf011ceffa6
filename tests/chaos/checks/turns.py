"""A prompt runs once, in order, and ends once. Only a pause or the user's Retry gives it another turn."""

import itertools
import re
from collections import Counter

from tests.chaos.story import said

NAME = "agents' turns"


def violations(story):
    sent = story.keys("prompt", "steer", "schedule")
    yield from (f"never sent: {key}" for key, runs in story.runs.items() if runs and key not in sent)
    answered = {line.key for line in story.logged("answered")}
    retries = Counter(key for key, _ in {(act.key, act.detail) for act in story.did("retry")})
    unended = {}
    for key in story.prompts:
        endings = story.endings[key]
        turns = 1 + endings.count("limited") + retries[key]
        if len(endings) > turns:
            yield f"ended twice: {key}"
        elif len(endings) < turns:
            unended[key] = story.prompts[key]
        if len(story.runs[key]) > turns:
            yield f"started twice: {key}"
        elif endings[-1:] == ["skipped"] and len(story.runs[key]) >= len(endings):
            yield f"skipped, but it ran: {key}"
        if "answered" in endings and key not in answered:
            yield f"answered without running: {key}"
        if "answered" in endings and not any(key in said(text, "echo:") for text in story.replies[key]):
            yield f"got another's answer: {key}"
        if "failed" in endings:
            yield f"failed for no cause: {key}"
    yield from _lost(story, unended)
    yield from _out_of_order(story)
    # A message that was being handed to the turn is interrupted with it.
    steers = story.keys("steer", "send now")
    if sum(story.endings[key].count("interrupted") for key in story.prompts.keys() - steers) > story.kills:
        yield "more interruptions than kills"


def _lost(story, unended):
    """A prompt that /clear dropped gets no message of its own, so the topic's count must cover it."""
    cleared_at = max((act.at for act in story.did("clear")), default=-1)
    owed = [key for key in unended if not story.was_told(key, "will not run again")]
    cleared = [
        key
        for key in owed
        if unended[key].at < cleared_at and len(story.runs[key]) <= len(story.endings[key])
    ]
    # A marked count may repeat an equal one, or be a new one whose first try never arrived.
    if len(cleared) > dropped(story.shown):
        cleared = []
    yield from (f"lost: {key}" for key in owed if key not in cleared)
    if dropped(story.originals) > len(unended):
        yield "said to have dropped more prompts than it did"


def dropped(messages):
    return sum(
        int(found[1]) for message in messages if (found := re.match(r"🧹 Dropped (\d+)", message.text))
    )


def _out_of_order(story):
    reordered = story.keys("steer", "send now", "move ahead", "retry")
    starts = [
        (story.runs[key][0].at, key) for key in story.prompts if story.runs[key] and key not in reordered
    ]
    for (earlier_at, key), (later_at, _) in itertools.pairwise(starts):
        if later_at < earlier_at:
            yield f"started out of order: {key}"


def tally(story):
    endings = Counter(ending for endings in story.endings.values() for ending in endings)
    return {"prompts": len(story.prompts), **endings, "retried": len(story.keys("retry"))}
