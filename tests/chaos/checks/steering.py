"""Only a message that the user sent to steer joins a turn, and it goes with that turn if that runs again.

That it is heard at most once is checked with every other prompt, in turns.py.
"""

import re

NAME = "steering"


def violations(story):
    steers = story.keys("steer", "send now")
    joins = {line.key: line for line in story.logged("joined")}
    yield from (f"joined a turn unasked: {key}" for key in joins if key not in steers)
    for key in story.prompts:
        if "joined" not in story.endings[key]:
            continue
        if (join := joins.get(key)) is None:
            yield f"said to have joined a turn, but was not heard: {key}"
            continue
        for rerun in story.runs[join.detail]:
            if rerun.at > join.at and not re.search(rf"\b{key}\b", rerun.detail):
                yield f"left out of its turn's rerun: {key}"


def tally(story):
    steers = story.keys("steer", "send now")
    return {
        "asked": len(steers),
        "joined a turn": len(story.logged("steered")),
        "ran as a turn": len(steers & {line.key for line in story.logged("prompt")}),
    }
