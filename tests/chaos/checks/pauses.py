"""After a usage limit nothing starts until the reset or a resume, and then the turn that met it goes first.

That it runs again exactly once is checked with every other prompt, in turns.py.
"""

NAME = "pauses"


def violations(story):
    starts, hurried = story.logged("prompt"), story.keys("steer", "send now")
    for limit in _pauses(story):
        later = [line for line in starts if line.at > limit.at]
        if later and later[0].at < limit.detail and not _was_resumed(story, limit, later[0]):
            yield f"started during a pause: {later[0].key}"
        # A rerun that was interrupted before the agent heard it, and then retried, waits like any prompt.
        if limit.key not in story.keys("retry", "rerun") and limit.key in [line.key for line in later]:
            first = next(line.key for line in later if line.key == limit.key or line.key not in hurried)
            if first != limit.key:
                yield f"started before a pause's rerun: {first}"
    met = {line.key for line in story.logged("limited")}
    yield from (
        f"paused for no cause: {k}" for k in story.prompts.keys() - met if "limited" in story.endings[k]
    )


def _pauses(story):
    """The limits that became pauses. A kill or a stop may have ended the turn first."""
    return [line for line in story.logged("limited") if "limited" in story.endings[line.key]]


def _was_resumed(story, limit, start):
    return any(act.may_fall_between(limit.at, start.at) for act in story.did("resume", "rerun"))


def tally(story):
    reruns = [(limit, run) for limit in _pauses(story) for run in story.runs[limit.key] if run.at > limit.at]
    return {
        "begun": len(_pauses(story)),
        "rerun at the reset": len({limit.key for limit, run in reruns if run.at >= limit.detail}),
        "rerun on a resume": len({limit.key for limit, run in reruns if run.at < limit.detail}),
    }
