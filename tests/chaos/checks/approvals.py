"""An agent gets only the user's first answer to a request, at most once, and the request then shows it."""

import re
from collections import Counter, defaultdict

NAME = "approvals"
REQUEST = re.compile(r"🔐 (r[0-9a-f]+)")


def violations(story):
    copies, answers = defaultdict(list), defaultdict(list)
    for message in story.shown:
        if found := REQUEST.match(message.text):
            copies[found[1]].append(message)
    for act in story.did("choose", "reject in words"):
        answers[act.key].append(act)
    verdicts = story.logged("verdict")
    asked = {line.key: line for line in story.logged("asked")}

    yield from (f"two verdicts: {name}" for name, n in Counter(v.key for v in verdicts).items() if n > 1)
    for line in verdicts:
        if line.detail is None:
            if not _was_stopped(story, asked[line.key], line.at):
                yield f"cancelled unasked: {line.key}"
        elif line.detail not in _first_answers([act for act in answers[line.key] if act.at < line.at]):
            yield f"a verdict that the user did not give: {line.key}"
        elif not any(_shown_verdict(message) == line.detail for message in copies[line.key]):
            yield f"its verdict is not shown: {line.key}"
    for name, messages in copies.items():
        if messages and name not in asked:
            yield f"never asked: {name}"
        if sum(not message.is_repeat for message in messages) > 1:
            yield f"asked twice: {name}"
        if messages and messages[-1].buttons:
            yield f"still has its buttons: {name}"
        if {_shown_verdict(message) for message in messages} - {None, *_first_answers(answers[name])}:
            yield f"shows a verdict that the user did not give: {name}"


def _was_stopped(story, request, by):
    """A stop names its turn, so it comes after that turn's prompt was sent, or after the agent woke."""
    if request.detail:
        causes, since = story.did("stop"), story.prompts[request.detail].at
    else:  # A steer stops a self-started turn too. Such work may also have joined the next prompt's turn.
        causes = story.did("stop", "steer", "send now")
        waiting = [
            act for key, act in story.prompts.items() if all(r.at > request.at for r in story.runs[key])
        ]
        since = min([request.at, *(act.at for act in waiting if story.runs[act.key])])
    return any(act.may_fall_between(since, by) for act in causes)


def _first_answers(acts):
    """A reply to a copy that the leader does not know of is a plain prompt, so the next tap may count too."""
    first_tap = next((index for index, act in enumerate(acts) if act.what == "choose"), len(acts))
    return {act.detail for act in acts[: first_tap + 1]}


def _shown_verdict(message):
    found = re.search(r"^[✅🚫] (\w+)", message.text, re.MULTILINE)
    return found and found[1]


def tally(story):
    verdicts = Counter(line.detail or "cancelled" for line in story.logged("verdict"))
    return {
        "asked": len(story.logged("asked")),
        "allowed": verdicts["Allow"] + verdicts["Always"],
        "rejected": verdicts["Reject"],
        "cancelled": verdicts["cancelled"],
        "died open": len(story.logged("asked")) - verdicts.total(),
    }
