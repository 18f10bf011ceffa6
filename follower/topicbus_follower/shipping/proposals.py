"""Proposes a commit message, a branch's name and a pull request's words, with no model. No I/O."""

import re
import textwrap
from collections.abc import Collection, Sequence
from itertools import count
from pathlib import PurePosixPath

from topicbus_follower.git import history
from topicbus_follower.git.changes import format_paths
from topicbus_follower.shipping.checkout import LoggedCommit
from topicbus_follower.shipping.draft import DraftFile
from topicbus_follower.shipping.failures import TASK_PREFIX
from topicbus_follower.shipping.risks import kind_of_secret
from topicbus_follower.shipping.steps import Head, Wording
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import clip, plural
from topicbus_shared.journal.checkpoints import Checkpoint

MAX_MESSAGE_CHARS = 10_000

_SUBJECT_CHARS, _BRANCH_CHARS, _TITLE_CHARS, _BODY_CHARS = 72, 40, 250, 20_000
_POLITENESS = r"(?i)^((please|ok|okay|yes|now|also|then|and|thanks|let's|(can|could|would) you)\b[ ,.!]*)+"
_NO_TASK = r"(?i)(go (ahead|on)|do (it|that|so)|try again|carry on|keep going|sounds good|fix (it|that))\W*"
# How the prompts begin that a failed check, a failed /run and a merge's conflict hand to the agent.
_FROM_BUTTON = r"The workspace's check failed|I ran this command, and it failed|The branch \S+ conflicts"


def clean_message(typed: str) -> str:
    """Tidies a message as `git commit -m` does. A line that starts with # stays."""
    if len(typed) > MAX_MESSAGE_CHARS:
        raise Rejected(f"A commit message can have at most {MAX_MESSAGE_CHARS:,} characters. Shorten it.")
    lines = "\n".join(line.rstrip() for line in typed.replace("\0", "").splitlines())
    message = re.sub(r"\n{3,}", "\n\n", lines).strip()
    # As at a terminal: /ship -m "Fix it". A phone curls the quotes.
    message = re.sub(r"\A[-–—]m(\s+|(?=[\"“„«'‘]))", "", message)
    quoted = re.fullmatch(r"[\"“”„«]([^\"“”„«»]+)[\"“”»]|['‘]([^'‘’]+)['’]", message)
    return (quoted[1] or quoted[2]).strip() if quoted else message


def reword(wording: Wording, typed: str) -> Wording:
    """Takes what the user typed as the message. A line such as "branch: fix-login" names a new branch."""
    named = re.search(r"(?im)^(?:new )?branch: *[\"“„]?([^\s\"“”]+)[\"“”]?[ \r]*$", typed)
    message = clean_message(typed[: named.start()] + typed[named.end() :] if named else typed)
    return Wording(message or wording.message, named[1] if named else wording.branch)


def commit_message(recent: Sequence[Checkpoint], head: Head, files: Sequence[DraftFile]) -> str:
    """Words the prompts of the turns that changed files since the last commit, or else the files."""
    since = head.commit[:7] or "no commit"
    turns = history.last_changes(recent, len(recent))[::-1]
    # A turn that moved HEAD has committed its own work.
    heads = [(turn.label, turn.head_before or turn.head_after, turn.head_after) for turn in turns]
    tasks = [_as_subject(label) for label, *both in heads if all(each.startswith(since) for each in both)]
    if not (tasks := list(dict.fromkeys(filter(None, tasks)))):
        return _describe_files(files)
    return "\n".join([tasks[0], "", *(f"- {task}" for task in tasks[1:])]).strip()


def branch_name(message: str, taken: Collection[str]) -> str:
    words = " ".join(re.findall(r"[^\W_]+", message.partition("\n")[0].lower()))
    stem = "-".join("".join(textwrap.wrap(words, _BRANCH_CHARS)[:1]).split()) or "changes"
    folders = {name.partition("/")[0].lower() for name in taken}  # Git cannot have both a and a/b.
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(name for name in names if name not in folders and name != "head")


def pull_request_words(commits: Sequence[LoggedCommit]) -> tuple[str, str]:
    """Makes the title and the description from a branch's commits, which come newest first."""
    first = commits[-1]
    body = first.body if len(commits) == 1 else "\n".join(f"- {each.subject}" for each in commits[::-1])
    return clip(first.subject, _TITLE_CHARS) or "Changes", clip(body.strip(), _BODY_CHARS)


def _as_subject(prompt: str) -> str:
    """Makes a subject of a prompt's first sentence. Empty if that names no task."""
    if (
        prompt.startswith(("/", "[", "(", TASK_PREFIX))
        or re.match(_FROM_BUTTON, prompt)
        or kind_of_secret(prompt)
    ):
        return ""
    sentence = re.split(r"(?<=\w\w)[.!?](?: |$)", re.sub(_POLITENESS, "", prompt))[0]
    sentence = re.sub(r"(?i),? please$", "", sentence)
    if (" " not in sentence and sentence.isascii()) or re.fullmatch(_NO_TASK, sentence):
        return ""
    subject = textwrap.shorten(sentence, _SUBJECT_CHARS, placeholder="") or sentence[:_SUBJECT_CHARS]
    return subject[0].upper() + subject[1:] if subject.split()[0].isalpha() else subject


def _describe_files(files: Sequence[DraftFile]) -> str:
    if not any(file.change.before for file in files):
        verb = "Add"
    else:
        verb = "Update" if any(file.change.after for file in files) else "Remove"
    names = list(dict.fromkeys(PurePosixPath(file.lines.path).name for file in files))
    subject = f"{verb} {format_paths(names, 3)}"
    return subject if len(subject) <= _SUBJECT_CHARS else f"{verb} {plural(len(files), 'file')}"
