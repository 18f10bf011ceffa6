"""A queue change or an admin request does what the topic says, and none happens unasked."""

from collections import Counter

from tests.chaos.checks.turns import dropped

NAME = "orders"
ADMIN = ("rename", "archive", "unarchive", "resume", "pin", "unpin", "snooze", "wake", "settle")
QUEUE_CHANGES = ("stop", "skip", "clear", "move ahead", "edit")
_TOO_LATE = "Too late"


def violations(story):
    yield from _ended_unasked(story)
    yield from _unanswered(story)
    yield from _wrong_text(story)
    yield from _started_while_archived(story)
    yield from _wrong_title(story)


def _ended_unasked(story):
    """A button or a reaction names its prompt. A /stop ends one turn, of a prompt that was sent before it."""
    unnamed_stops = [act.at for act in story.did("stop") if not act.key]
    causes = {"stopped": story.keys("stop"), "skipped": story.keys("stop", "skip")}
    steers, last_stop_at = story.keys("steer", "send now"), max((a.at for a in story.did("stop")), default=-1)
    for key, prompt in story.prompts.items():
        for ending in story.endings[key]:
            if ending == "stopped" and key in steers and prompt.at < last_stop_at:
                continue  # It may have been on its way into the turn that was stopped.
            if ending in causes and key not in causes[ending]:
                if (stop := next((at for at in unnamed_stops if at > prompt.at), None)) is None:
                    yield f"{ending} unasked: {key}"
                else:
                    unnamed_stops.remove(stop)


def _unanswered(story):
    results = {
        "skip": ("⏭", _TOO_LATE),
        "edit": ("✏️", _TOO_LATE, "An edit"),
    }
    for act in story.acts:
        if act.way == "chat" and act.what in results and not story.was_told(act.key, *results[act.what]):
            yield f"no result of its {act.what}: {act.key}"
        if act.way == "chat" and act.what in ADMIN and (count := len(story.replies[act.key])) != 1:
            yield f"{count} replies to its {act.what}: {act.key}"


def _wrong_text(story):
    for act in story.did("edit"):
        ran_once = len(runs := story.runs[act.key]) == len(story.endings[act.key]) == 1
        if ran_once and (act.detail in runs[0].detail) != story.was_told(act.key, "✏️"):
            yield f"the agent's text is not the one that the topic promised: {act.key}"


def _started_while_archived(story):
    """Only prompts sent after the archiving count, since a follower that is cut off goes on with its own."""
    unarchivings = story.did("unarchive")
    for archiving in story.did("archive"):
        if archiving.may_have_failed:
            continue
        ends_at = min((act.at for act in unarchivings if act.done_at > archiving.at), default=float("inf"))
        for line in story.logged("prompt"):
            prompt = story.prompts.get(line.key)
            if prompt and prompt.at > archiving.done_at and line.at < ends_at:
                yield f"started while archived: {line.key}"


def _wrong_title(story):
    if renames := story.did("rename"):
        last_sure_at = max((act.at for act in renames if not act.may_have_failed), default=None)
        possible = [act.detail for act in renames if last_sure_at is None or act.done_at > last_sure_at]
        if last_sure_at is not None and story.title not in possible:
            yield f"its title is not the last one given: {story.title}"


def tally(story):
    orders = story.did(*QUEUE_CHANGES, *ADMIN)
    return {
        **Counter(act.what for act in orders),
        "prompts cleared": dropped(story.originals),
        **Counter(f"by {act.way}" for act in orders),
    }
