"""Shows a deleted file and a new one that is much like it as one renamed file.

A follower's patch has no renames, so a moved file would otherwise be there twice, whole.
"""

from difflib import SequenceMatcher

from topicbus_leader.render.diff_page.parse import ADDED, KEPT, REMOVED, DiffLine, FileDiff, Hunk

_MIN_SHARED = 0.5  # Of the two files' distinct lines. Git's default is a half too.


def join_renames(files: list[FileDiff]) -> list[FileDiff]:
    """Returns the files with each such pair as one, in the new file's place. It changes none of them."""
    # Every empty file is like every other, and a cut one cannot be compared.
    whole = {at: file for at, file in enumerate(files) if (file.hunks or file.is_binary) and not file.is_cut}
    deleted = {at: file for at, file in whole.items() if file.is_deleted}
    new = {at: file for at, file in whole.items() if file.is_new and deleted}
    texts = {at: {line.text for line in file.lines} for at, file in (deleted | new).items()}
    scores = [
        (_likeness(old, file, texts[old_at], texts[new_at]), _name(old) == _name(file), old_at, new_at)
        for old_at, old in deleted.items()
        for new_at, file in new.items()
        if old.path != file.path  # That is a file which became a link, or the reverse.
    ]
    result = dict(enumerate(files))
    for likeness, _, old_at, new_at in sorted(scores, reverse=True):
        if likeness >= _MIN_SHARED and old_at in deleted and new_at in new:
            result[new_at] = _renamed(deleted.pop(old_at), new.pop(new_at))
            del result[old_at]
    return list(result.values())


def _name(file: FileDiff) -> str:
    return file.path.rpartition("/")[2]


def _likeness(old: FileDiff, new: FileDiff, old_texts: set[str], new_texts: set[str]) -> float:
    if old.is_binary or new.is_binary:
        return float(bool(old.old_blob) and old.old_blob == new.new_blob)
    return len(old_texts & new_texts) / max(len(old_texts), len(new_texts), 1)


def _renamed(old: FileDiff, new: FileDiff) -> FileDiff:
    file = FileDiff(new.path, old.path, is_binary=new.is_binary, old_mode=old.old_mode, new_mode=new.new_mode)
    before, after = old.lines, new.lines
    old_keys, new_keys = ([(line.text, line.lacks_newline) for line in side] for side in (before, after))
    for group in SequenceMatcher(None, old_keys, new_keys).get_grouped_opcodes():
        file.hunks.append(hunk := Hunk())
        for tag, old_start, old_end, new_start, new_end in group:
            if tag != "equal":
                hunk.lines += _signed(REMOVED, before[old_start:old_end])
            hunk.lines += _signed(KEPT if tag == "equal" else ADDED, after[new_start:new_end])
    return file


def _signed(sign: str, lines: list[DiffLine]) -> list[DiffLine]:
    return [DiffLine(sign, line.number, line.text, line.lacks_newline) for line in lines]
