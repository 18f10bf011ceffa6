"""Which checkpoints /diff and /undo mean, and what the user must be told about them. No I/O.

Lists of checkpoints are newest first. A turn is *in effect* unless an undo has taken it back, and so is an
undo. `/undo N` means the last N turns in effect that changed a file. An answer's button means
its own turn, which can be undone out of order if its files are as it left them.
"""

from collections.abc import Iterable, Mapping, Sequence

from topicbus_follower.git.changes import format_paths
from topicbus_follower.git.repository import Change
from topicbus_shared.base.text import clip, plural
from topicbus_shared.journal.checkpoints import Checkpoint

_MAX_LABELS = 10


def in_effect(checkpoints: Sequence[Checkpoint]) -> list[Checkpoint]:
    taken_back: set[int] = set()
    found = []
    for at, checkpoint in enumerate(checkpoints):
        if checkpoint.number not in taken_back:
            found.append(checkpoint)
            taken_back.update(checkpoint.undoes)
            if checkpoint.is_undo and not checkpoint.undoes:  # Release 210b130 undid the last change.
                taken_back.update(
                    [older.number for older in checkpoints[at + 1 :] if older.changed_files][:1]
                )
    return found


def turns_in_effect(checkpoints: Sequence[Checkpoint]) -> list[Checkpoint]:
    return [checkpoint for checkpoint in in_effect(checkpoints) if not checkpoint.is_undo]


def last_changes(checkpoints: Sequence[Checkpoint], count: int) -> list[Checkpoint]:
    """Picks the last turns in effect that changed a file. There may be fewer than `count`."""
    return [turn for turn in turns_in_effect(checkpoints) if turn.changed_files][:count]


def with_key(checkpoints: Sequence[Checkpoint], key: str) -> Checkpoint | None:
    return next((each for each in checkpoints if not each.is_undo and str(each.key) == key), None)


def is_undone(checkpoints: Sequence[Checkpoint], turn: Checkpoint) -> bool:
    return turn not in in_effect(checkpoints)


def what_came_later(checkpoints: Sequence[Checkpoint], turn: Checkpoint, head: str) -> list[str]:
    """Names what an undo of this turn alone leaves: later turns, and a commit such as that of /ship."""
    lines = []
    if later := [each for each in since(checkpoints, [turn])[:-1] if each.changed_files]:
        lines.append(f"⚠️ The changes of {plural(len(later), 'later turn')} stay, and may depend on this one.")
    if turn.head_after and head != turn.head_after:
        lines.append(f"⚠️ HEAD has since moved to {head}. An undo puts back only files: commits stay.")
    return lines


def undos_in_effect(checkpoints: Sequence[Checkpoint]) -> list[Checkpoint]:
    """Picks the undos that can be taken back: those of turns, and not those that took an undo back."""
    undos = {checkpoint.number for checkpoint in checkpoints if checkpoint.is_undo}
    return [each for each in in_effect(checkpoints) if each.is_undo and undos.isdisjoint(each.undoes)]


def combine(diffs: Sequence[Mapping[str, Change]]) -> tuple[dict[str, Change], list[str]]:
    """Joins the changes of several turns. Also returns the files that were edited between two of them."""
    combined: dict[str, Change] = {}
    edited_between = set()
    for diff in diffs:
        for path, change in diff.items():
            later = combined.get(path)
            if later and later.before != change.after:
                edited_between.add(path)
            combined[path] = Change(change.before, later.after if later else change.after)
    changed = {path: change for path, change in sorted(combined.items()) if change.before != change.after}
    return changed, sorted(edited_between & changed.keys())


def describe(chosen: Sequence[Checkpoint]) -> str:
    """Names the turns, or an undo, for use in a sentence."""
    if chosen[0].undoes:  # Its label is what this function returned for its turns.
        return f"the undo of {chosen[0].label}"
    if len(chosen) == 1:
        return f"the {'undo of the ' if chosen[0].is_undo else ''}turn “{chosen[0].label}”"
    labels = [f"“{clip(turn.label, 40)}”" for turn in reversed(chosen[:_MAX_LABELS])]
    earlier = f"{len(chosen) - _MAX_LABELS} earlier ones, " if len(chosen) > _MAX_LABELS else ""
    return f"{len(chosen)} turns ({earlier}{', '.join(labels)})"


def preface(checkpoints: Sequence[Checkpoint], chosen: Sequence[Checkpoint], count: int) -> list[str]:
    """Says why a reply is not about the very last turns."""
    live = {turn.number for turn in turns_in_effect(checkpoints)}
    turns = [each for each in checkpoints if not each.is_undo]
    lines = []
    if turns[0].number not in live:
        lines.append("The last turn has been undone.")
    elif turns[0].number != chosen[0].number and turns[0].before:
        lines.append("The last turn changed no file that checkpoints hold.")
    if len(chosen) < count:
        lines.append(f"Only {len(chosen)} of the turns that changed files can be reached.")
    return lines


def since(checkpoints: Sequence[Checkpoint], chosen: Sequence[Checkpoint]) -> list[Checkpoint]:
    """Lists the turns in effect from the oldest chosen one on, whether or not they changed a file."""
    return [turn for turn in turns_in_effect(checkpoints) if turn.number >= chosen[-1].number]


def beyond_checkpoints(turns: Sequence[Checkpoint], failure: str | None) -> list[str]:
    """Names what these turns did that a diff does not show and an undo leaves as it is."""
    lines = []
    if missed := next((turn for turn in turns if not turn.before), None):
        cause = failure or "see the follower's log."
        lines.append(f"⚠️ The turn “{missed.label}” has no checkpoint: {cause}")
    if moves := [turn for turn in turns if turn.head_after and turn.head_before != turn.head_after]:
        lines.append(
            f"⚠️ HEAD moved from {moves[-1].head_before} to {moves[0].head_after}. "
            "/undo puts back only files: commits and branches stay."
        )
    changed = _sorted_set(turn.changed for turn in turns)
    for label, paths in (
        ("⚠️ Deleted, with no checkpoint to restore them from", _sorted_set(turn.deleted for turn in turns)),
        ("⚠️ Changed submodules and nested repositories, which /undo leaves", _folders(changed)),
        ("Changed ignored or large files, which /undo leaves", sorted({*changed} - {*_folders(changed)})),
    ):
        if paths:
            lines.append(f"{label}: {format_paths(paths, 5)}")
    return lines


def _folders(paths: Iterable[str]) -> list[str]:
    return [path for path in paths if path.endswith("/")]


def _sorted_set(path_lists: Iterable[Iterable[str]]) -> list[str]:
    return sorted({path for paths in path_lists for path in paths})
