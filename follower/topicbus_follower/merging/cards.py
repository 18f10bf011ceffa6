"""Words the cards of /merge. No I/O."""

import shlex
from collections.abc import Sequence

from topicbus_follower.git.changes import format_paths
from topicbus_follower.git.committing import CommitRefused
from topicbus_follower.merging import MERGE_ACTION
from topicbus_follower.merging.plan import MergeSides
from topicbus_follower.shipping.steps import SHIP_ACTION
from topicbus_protocol.items import Card, CardButton, GitAction
from topicbus_shared.base.text import clip, encodable, plural, printable

COMMITS_ONLY = "committed"  # As the action's argument: leave the uncommitted work out.
MAX_COMMITS_SHOWN = 10
MAX_FILES_SHOWN = 10

_CANCEL = CardButton("Cancel")
_COMMIT = CardButton("Commit…", GitAction(SHIP_ACTION))
_REMOVE = CardButton("Remove the worktree…", GitAction("unbranch"))


def proposal_card(
    sides: MergeSides, summary: str, subjects: Sequence[str], dirty: Sequence[str], *, has_changed: bool
) -> Card:
    lines = ["A branch has changed since, so nothing was merged yet."] if has_changed else []
    lines += [f"Merge {sides.branch} into {sides.into}?", summary]
    if dirty:
        lines.append(f"Left out, as uncommitted: {format_paths(dirty, MAX_FILES_SHOWN)}")
    if not sides.is_checked_out:
        lines.append(f"{sides.into} is not checked out, so only the branch moves.")
    listed = [clip(printable(subject), 80) for subject in subjects]
    if sides.commits > len(listed):
        listed.append(f"… and {sides.commits - len(listed):,} more")
    merge = CardButton("Merge", GitAction(MERGE_ACTION, sides.terms, confirmed=True))
    return _card("\n".join(lines), [merge, _CANCEL], "\n".join(listed))


def uncommitted_card(sides: MergeSides, dirty: Sequence[str]) -> Card:
    without = [CardButton("Merge without them…", GitAction(MERGE_ACTION, COMMITS_ONLY))]
    text = (
        f"Only commits are merged into {sides.into}, and {sides.branch} has "
        f"{plural(len(dirty), 'uncommitted file')}: {format_paths(dirty, MAX_FILES_SHOWN)}"
    )
    return _card(text, [_COMMIT, *(without if sides.commits else ()), _CANCEL])


def unconcluded_card(sides: MergeSides) -> Card:
    return _card(f"A merge into {sides.branch} is not committed yet. Commit that first.", [_COMMIT, _CANCEL])


def conflict_card(sides: MergeSides, conflicts: Sequence[str]) -> Card:
    where = f" in {format_paths(conflicts)}" if conflicts else ""
    prompt = (
        f"The branch {sides.branch} conflicts with {sides.into}{where}. In this worktree, "
        f"run `git merge --no-edit {shlex.quote(sides.into)}`. "
        "Resolve each conflict so that the intent of both sides is kept, check that the result works, "
        f"and conclude the merge with `git add` and `git commit --no-edit`. Stay on {sides.branch}, "
        "keep any uncommitted work uncommitted, change no other checkout, and do not push. Then say how "
        "you resolved each conflict, and that /merge can now be sent again."
    )
    text = (
        f"⚠️ Nothing was merged: {sides.branch} conflicts with {sides.into}{where}.\n"
        "The agent can resolve that in this worktree. Then send /merge again."
    )
    return _card(text, [CardButton("Ask the agent", prompt=encodable(prompt)), _CANCEL])


def refusal_card(refusal: Exception, retry: GitAction) -> Card:
    joint = ":" if isinstance(refusal, CommitRefused) else "."
    return _card(f"Nothing was merged{joint} {refusal}", [CardButton("Try again", retry), _CANCEL])


def result_card(*lines: str, is_removable: bool) -> Card:
    return _card("\n".join(filter(None, lines)), [_REMOVE] if is_removable else [])


def _card(text: str, buttons: Sequence[CardButton], code: str = "") -> Card:
    return Card(text, code, buttons=tuple(buttons), subject=MERGE_ACTION)
