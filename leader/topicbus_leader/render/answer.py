"""Lays a turn's answer out as messages. It can be slow, so callers do it outside the transaction."""

import re

from msgspec import Struct

from topicbus_leader.render.markdown import render, unlinked
from topicbus_leader.render.split import split
from topicbus_leader.render.text import Text, styled
from topicbus_protocol.items import Ended
from topicbus_shared.base.text import clip
from topicbus_shared.config.settings import Settings

MAX_PARTS = 5
NOTICEABLE_S = 2.0  # A shorter turn gets no preview, and its duration is not worth a line.

_MAX_RICH_BYTES = 30_000
# A rich message would read these as HTML, formulas, marks, spoilers and media to fetch.
_RICH_HAZARDS = re.compile(r"[<$]|==|\|\||!\[")


class AnswerLayout(Struct, frozen=True):
    parts: list[Text] = []
    attached: bool = False  # The parts hold only the start, and the whole answer goes as a file.
    rich: str | None = None  # Markdown to send instead. The parts are sent only if Telegram refuses it.
    footer: Text = Text()  # For the caller to add, when the parts lack it.


def lay_out(ended: Ended, settings: Settings) -> AnswerLayout:
    usage = "" if settings.activity == "off" else _usage_line(ended)
    footer = (
        styled("italic", usage) + "\n" * bool(usage and ended.changes) + unlinked(clip(ended.changes, 400))
    )
    if not ended.text.strip():
        return AnswerLayout(footer=footer)
    whole = render(ended.text)
    parts = split(whole + "\n\n" + footer if footer.text else whole)
    rich = None
    if (
        settings.rich_messages
        and len(ended.text.encode()) <= _MAX_RICH_BYTES
        and not _RICH_HAZARDS.search(ended.text + footer.text)
    ):
        rich = "\n\n".join(
            [ended.text, *re.sub(r"[\\`*_~\[\]]", r"\\\g<0>", footer.text).splitlines()]
        ).rstrip()
    if len(parts) > MAX_PARTS and rich is None:
        return AnswerLayout(parts[:1], attached=True, footer=footer)
    return AnswerLayout(parts, rich=rich)


def duration(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def _usage_line(ended: Ended) -> str:
    usage = [f"{ended.tokens:,} tokens"] * bool(ended.tokens) + [clip(ended.cost, 30)] * bool(ended.cost)
    return " · ".join([duration(ended.seconds), *usage]) if usage or ended.seconds >= NOTICEABLE_S else ""
