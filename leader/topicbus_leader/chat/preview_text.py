"""What a preview says: a running turn's progress, or a waiting prompt's place in the queue."""

import zlib

from topicbus_leader.model.pause import Pause
from topicbus_leader.render.answer import duration
from topicbus_protocol.messages import Progress, ProgressStep
from topicbus_shared.base.text import clip, plural

_STATUS_ICONS = {"completed": "✓", "failed": "✗", "in_progress": "▸"}
# For each `activity` setting that shows details: how many tool calls, and how much of the agent's text.
_MAX_TOOLS = {"tools": 4, "verbose": 10}
_MAX_TEXT_CHARS = {"tools": 600, "verbose": 1500}


def running(progress: Progress, activity: str, seconds: float, *, needs_user: bool) -> str:
    # A preview that waits for the user is not refreshed, so it shows no time.
    blocks = ["✋ Waiting for you" if needs_user else f"⏳ Working · {duration(seconds)}"]
    if activity in _MAX_TOOLS:
        tools, limit = progress.tools[-_MAX_TOOLS[activity] :], _MAX_TEXT_CHARS[activity]
        blocks.append("\n".join(_line(step, with_detail=False) for step in progress.plan[:10]))
        blocks.append("\n".join(_line(step, with_detail=activity == "verbose") for step in tools))
        text = progress.text.strip()
        blocks.append(text if len(text) <= limit else "…" + text[-limit:])
    return clip("\n\n".join(filter(None, blocks)), 3900)


def waiting(ahead: int, pause: Pause | None, now: float) -> str:
    if pause is not None:
        return f"⏸ Waiting: this workspace is {pause.describe(now)}."
    return f"🕓 Waiting behind {plural(ahead, 'prompt')}." if ahead else "🕓 Next."


def draft_id(turn_id: str) -> int:
    """Derives a draft's id from its turn, so that any leader can tell which turn a stop button means."""
    return zlib.crc32(turn_id.encode()) % (2**31 - 1) + 1


def _line(step: ProgressStep, *, with_detail: bool) -> str:
    detail = f": {step.detail}" if with_detail and step.detail else ""
    words = " ".join((step.title + detail).split())
    return f"{_STATUS_ICONS.get(step.status, '·')} {clip(words, 120 if detail else 70)}"
