"""What an agent says by itself is posted once. Only the death of its follower may cut that short."""

from collections import Counter

from tests.chaos.story import said

NAME = "self-started turns"


def violations(story):
    posted, wakings = _posted(story), story.logged("woke")
    yield from (f"posted twice: {name}" for name, count in posted.items() if count > 1)
    yield from (f"never said: {name}" for name in posted.keys() - {line.key for line in wakings})
    # An answer of the same agent process in the topic shows that its follower lived until then.
    answers = {line.key: line for line in story.logged("answered")}
    lived_until = {
        line.pid: line.at for key, line in answers.items() if story.endings[key][-1:] == ["answered"]
    }
    for line in wakings:
        if not posted[line.key] and (not story.kills or line.at < lived_until.get(line.pid, 0)):
            yield f"lost: {line.key}"


def _posted(story):
    return Counter(name for message in story.originals for name in said(message.text, "woke"))


def tally(story):
    return {"begun": len(story.logged("woke")), "posted": len(_posted(story))}
