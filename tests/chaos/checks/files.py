"""A file arrives whole and once, in either direction, and no part of one is left in the inbox."""

from collections import Counter

NAME = "files"


def violations(story):
    attached = {act.detail[0]: act for act in story.did("attach")}
    for line in story.logged("read"):
        if line.key not in attached or line.detail != attached[line.key].detail[1]:
            yield f"reached the agent damaged: {line.key}"
    for name, act in attached.items():
        if any(name not in run.detail for run in story.runs[act.key]):
            yield f"left out of its prompt: {name}"
    for name, digest in story.inbox.items():
        if name not in attached or digest != attached[name].detail[1]:
            yield f"left in the inbox: {name}"

    written = {line.key: line.detail for line in story.logged("sending")}
    for name, digest in (message.file for message in story.shown if message.file):
        if written.get(name) != digest:
            yield f"reached the topic damaged: {name}"
    posted = _posted(story)
    yield from (f"posted twice: {name}" for name, count in posted.items() if count > 1)
    yield from (f"lost: {line.key}" for line in story.logged("sent") if not posted[line.key])


def _posted(story):
    return Counter(message.file[0] for message in story.originals if message.file)


def tally(story):
    return {
        "to an agent": len({line.key for line in story.logged("read")}),
        "to a topic": len(_posted(story)),
    }
