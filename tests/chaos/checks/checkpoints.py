"""/diff shows what its turn did. An undo is whole or absent, and the topic says which."""

import re
from collections import Counter

NAME = "checkpoints"


def violations(story):
    edits = {step.subject: step for step in story.git_steps if step.what == "edit"}
    files = before_undo = None
    for step in story.git_steps:
        named = [edits[key] for key in _named_turns(step.subject) if key in edits]
        subject = " ".join(edit.subject for edit in named) or step.subject
        # If a freeze costs a turn its last snapshot, the topic says that it holds later edits too.
        is_inexact = bool(named) and re.search("whatever came since|end was not recorded", step.subject)
        if step.what == "diff":
            added = sorted(re.findall(r"^\+(k\d.*)", step.result, re.MULTILINE))
            later = (
                [edit.after for edit in edits.values()][list(edits).index(named[0].subject) :]
                if named
                else []
            )
            ends = later if is_inexact else later[:1]
            if added not in [_written(named[0].before, after) for after in ends]:
                yield f"the patch is not the turn's: {subject}"
            continue
        if files not in (None, step.before):
            yield f"files changed by themselves before: {subject}"
        files = step.after
        if step.what == "edit":
            continue
        if not _is_done(step):
            if step.after != step.before:
                yield f"files changed, but the topic tells of no undo: {subject}"
        elif is_inexact and step.after == named[0].before:
            pass
        elif step.after != (_undone(step.before, named) if step.what == "undo" else before_undo):
            yield f"the undo is not whole: {subject}"
        before_undo = step.before


def _named_turns(text):
    """The keys in the line that names the turns, oldest first. Other lines may remark on other turns."""
    line = re.search(r"^(Take back|The turn “[^”]*”(:|, and)).*", text, re.MULTILINE)
    return re.findall(r"“edit (k\d+)", line[0]) if line else []


def _written(before, after):
    return sorted(text.strip() for name, text in after.items() if text and text != before.get(name))


def _undone(files, edits):
    for edit in reversed(edits):
        changed = {name for name, _ in edit.before.items() ^ edit.after.items()}
        files = {name: text for name, text in files.items() if name not in changed}
        files |= {name: edit.before[name] for name in changed & edit.before.keys()}
    return files


def _is_done(step):
    return step.result.startswith(("↩️ Undone", "↪️ The undo is taken back"))


def tally(story):
    steps = Counter((step.what, _is_done(step)) for step in story.git_steps)
    return {
        "turns": steps["edit", False],
        "patches": steps["diff", False],
        "undone": steps["undo", True],
        "undos taken back": steps["take back", True],
        "refused": steps["undo", False] + steps["take back", False],
        "undos said to be cut short": sum("died during the undo" in shown.text for shown in story.originals),
    }
