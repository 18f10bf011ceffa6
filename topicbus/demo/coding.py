"""The demo agent's work on code. Each job really edits the files, and answers in Markdown."""

import shlex
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

from topicbus.demo import edits, tools
from topicbus.demo.edits import BUGS, EDITED_FILES, NOTES_FILE, ROUNDING_BUG, Files

CHECK = shlex.join([sys.executable, "-B", "-m", "unittest"])

_ONLY_IN_API = "I know that edit only for the sample **api**. Write it in that topic."
_REJECTED = "Then I will leave the files as they are."


class Coder:
    """`may_write` gets the files before and after an edit, and asks the user if the mode says so."""

    def __init__(self, may_write: Callable[[Files, Files], Awaitable[bool]], *, is_hasty: bool) -> None:
        self._may_write = may_write
        self._is_hasty = is_hasty

    async def add(self, words: str) -> str:
        if "coupon" not in words.lower():
            return "With no model, I can only `add coupons`."
        if not _is_api(files := _read_files()):
            return _ONLY_IN_API
        if "coupons.py" in files:
            return "The coupons are there already."
        if not await self._write(files, edits.add_coupons(files, is_hasty=self._is_hasty)):
            return _REJECTED
        return "I added coupons. It is probably fine." if self._is_hasty else "I added coupons, with tests."

    async def break_rounding(self) -> str:
        if not _is_api(files := _read_files()):
            return _ONLY_IN_API
        if not (changed := ROUNDING_BUG.put_in(files)):
            return "It is broken already. /check shows how."
        if not await self._write(files, changed):
            return _REJECTED
        return "I replaced `round` with `int`. The check runs by itself now, and should notice."

    async def fix(self) -> str:
        files, mended = _read_files(), []
        for bug in BUGS:
            if changed := bug.take_out(files):
                if not await self._write(files, changed):
                    return _REJECTED
                mended.append(f"`{bug.file}` {bug.effect}. I fixed that.")
        return (
            "\n".join(mended) or "With no model, I can only fix bugs that I made, and I see none. Try /undo."
        )

    async def note(self, words: str) -> str:
        if not words:
            return "What? Try `note buy milk`."
        files = _read_files()
        return (
            "Noted. /ship commits it."
            if await self._write(files, edits.add_note(files, words))
            else _REJECTED
        )

    async def merge(self, branch: str) -> str:
        """Merges a branch into this one, if only the notes conflict."""
        status, output = await tools.git("merge", "--no-edit", "--end-of-options", branch)
        if status:
            _, conflicts = await tools.git("diff", "--name-only", "--diff-filter=U")
            if not conflicts:
                return f"Git did not merge.\n\n{tools.code_block(output)}"
            files = _read_files()
            if conflicts.split() != [NOTES_FILE] or NOTES_FILE not in files:
                await tools.git("merge", "--abort")
                return f"With no model, I can only resolve a conflict in `{NOTES_FILE}`. I changed nothing."
            if not await self._write(files, {NOTES_FILE: edits.keep_both_sides(files[NOTES_FILE])}):
                await tools.git("merge", "--abort")
                return _REJECTED
            await tools.git("add", NOTES_FILE)
            status, output = await tools.git("commit", "--no-edit", "--cleanup=strip")
        if status:
            return f"Git did not commit the merge.\n\n{tools.code_block(output)}"
        return f"I merged `{branch}` here, and kept the notes of both sides. Send /merge again."

    async def _write(self, files: Files, changed: Files) -> bool:
        if is_allowed := await self._may_write(files, changed):
            for name, text in changed.items():
                Path(name).write_text(text, encoding="utf-8")
        return is_allowed


def _read_files() -> dict[str, str]:
    paths = (Path(name) for name in EDITED_FILES)
    return {path.name: path.read_text("utf-8", "replace") for path in paths if path.is_file()}


def _is_api(files: Files) -> bool:
    """The demo may also serve the user's own directories, whose code must be left alone."""
    return "In cents, rounded once at the end." in files.get("prices.py", "")
