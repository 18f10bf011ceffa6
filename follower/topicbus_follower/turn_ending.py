"""Makes the report of a turn's end from its runner's result."""

import contextlib
import logging
from pathlib import Path

from msgspec.structs import replace

from topicbus_follower.runners.base import TurnResult
from topicbus_protocol.items import MAX_ANSWER_BYTES, Ended, TurnOutcome
from topicbus_shared.base.files import write_atomically
from topicbus_shared.base.free_space import require_room
from topicbus_shared.base.sizes import show_mib
from topicbus_shared.base.text import encodable, hide_secrets

log = logging.getLogger(__name__)

SAVED_ANSWERS_KEPT = 20


def make_ending(prompt_id: str, result: TurnResult, seconds: float, directory: Path) -> Ended:
    """Makes the report. An answer too long for one is cut, and saved whole in `directory`."""
    text, detail = encodable(hide_secrets(result.text)), result.detail
    if len(text.encode()) > MAX_ANSWER_BYTES:
        remark = _save_long_answer(directory / f"answer-{prompt_id}.md", text)
        detail = f"{detail}\n{remark}".strip()
        text = text.encode()[:MAX_ANSWER_BYTES].decode(errors="ignore")
    cause = f": {detail}" if result.outcome is TurnOutcome.FAILED else ""
    log.info("Turn %s%s", result.outcome, cause)
    ended = Ended(prompt_id, result.outcome, text, detail, seconds, cost=encodable(result.cost))
    return replace(
        ended,
        narration_chars=result.narration_chars,
        context_percent=result.context_percent,
        blocker=result.blocker,
    )


def _save_long_answer(path: Path, text: str) -> str:
    """Writes the whole answer to a file. Returns a remark that tells the user where it is."""
    cut = f"The answer is cut at {show_mib(MAX_ANSWER_BYTES)}."
    try:
        require_room(path.parent, len(data := text.encode()))
        write_atomically(path, data)
    except OSError as error:
        return f"{cut} The rest could not be saved: {error.strerror}."
    _delete_older_answers(path)
    return f"{cut} All of it is in {path}"


def _delete_older_answers(newest: Path) -> None:
    with contextlib.suppress(OSError):  # The user may be deleting them too.
        # The newest is set apart, since a clock that was set back makes it look the oldest.
        others = [path for path in newest.parent.glob("answer-*.md") if path != newest]
        others.sort(key=lambda path: path.stat().st_mtime_ns, reverse=True)
        for path in others[SAVED_ANSWERS_KEPT - 1 :]:
            path.unlink()
