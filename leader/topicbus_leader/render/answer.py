"""Lays a turn's answer out as messages. It can be slow, so callers do it outside the transaction."""

import re

from msgspec import Struct
from msgspec.structs import replace

from topicbus_leader.render.file_names import unlinked
from topicbus_leader.render.inline_rules import may_differ_from_commonmark
from topicbus_leader.render.markdown import render
from topicbus_leader.render.split import split
from topicbus_leader.render.text import Mark, Text, styled
from topicbus_protocol.items import Ended, TurnOutcome, unasked_remark
from topicbus_shared.base.money import reported_cost
from topicbus_shared.base.text import clip
from topicbus_shared.config.settings import Settings

MAX_PARTS = 5
NOTICEABLE_S = 2.0  # A shorter turn gets no preview, and its duration is not worth a line.

_FULL_CONTEXT_PERCENT = 60  # From here on, the user may want to /compact or start a new session.
_MAX_RICH_BYTES = 30_000
# A rich message would read these as HTML, formulas, marks, spoilers and media to fetch.
_RICH_HAZARDS = re.compile(r"[<$]|==|\|\||!\[")


class AnswerLayout(Struct, frozen=True):
    parts: list[Text] = []
    attached: bool = False  # The parts hold only some of it, and the whole answer goes as a file.
    rich: str | None = None  # Markdown to send instead. The parts are sent only if Telegram refuses it.
    footer: Text = Text()  # For the caller to add, when the parts lack it.


def lay_out(ended: Ended, settings: Settings) -> AnswerLayout:
    usage = "" if settings.activity == "off" else _usage_line(ended)
    usage = "\n".join(filter(None, [usage, _remark_in_footer(ended)]))
    footer = (
        styled("italic", usage) + "\n" * bool(usage and ended.changes) + unlinked(clip(ended.changes, 400))
    )
    if not ended.text.strip():
        return AnswerLayout(footer=footer)
    narration, final = _narration_and_final(ended)
    whole = render(final) + "\n\n" + _folded(render(narration)) if narration else render(final)
    parts = split(whole + "\n\n" + footer if footer.text else whole)
    rich = None
    if (
        settings.rich_messages
        and len(ended.text.encode()) <= _MAX_RICH_BYTES
        and not _RICH_HAZARDS.search(ended.text + footer.text)
        and not may_differ_from_commonmark(ended.text)
    ):
        quoted = [re.sub(r"(?m)^", "> ", narration)] if narration else []
        rich = "\n\n".join(
            [final, *quoted, *re.sub(r"[\\`*_~\[\]]", r"\\\g<0>", footer.text).splitlines()]
        ).rstrip()
    if len(parts) > MAX_PARTS and rich is None:
        # Long narration must not push a final message that fits out of the chat.
        shown = split(render(final)) if narration else parts
        return AnswerLayout(shown if len(shown) <= MAX_PARTS else shown[:1], attached=True, footer=footer)
    return AnswerLayout(parts, rich=rich)


def detail_beside_footer(ended: Ended) -> str:
    """Gives the follower's words without what the footer says, so that an answer needs no second message."""
    return ended.detail.removesuffix(_remark_in_footer(ended)).removesuffix("\n")


def duration(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def _remark_in_footer(ended: Ended) -> str:
    has_answer = ended.outcome is TurnOutcome.ANSWERED and ended.text.strip()
    return unasked_remark(ended.allowed_unasked) if has_answer else ""


def _narration_and_final(ended: Ended) -> tuple[str, str]:
    narration, final = ended.text[: ended.narration_chars], ended.text[ended.narration_chars :]
    return (narration, final.lstrip("\n")) if narration.strip() and final.strip() else ("", ended.text)


def _folded(text: Text) -> Text:
    """Puts text in an expandable quote, which can hold neither a quote nor a code block."""
    inside = [
        replace(mark, kind="code", extra="") if mark.kind == "pre" else mark
        for mark in text.marks
        if mark.kind != "blockquote"
    ]
    return Text(text.text, (Mark("expandable_blockquote", 0, len(text.text)), *inside))


def _usage_line(ended: Ended) -> str:
    cost = reported_cost(ended.spent.amount, ended.spent.currency) if ended.spent else clip(ended.cost, 30)
    usage = [f"{ended.tokens:,} tokens"] * bool(ended.tokens) + [str(cost)] * bool(cost)
    if ended.context_percent >= _FULL_CONTEXT_PERCENT:
        usage.append(f"context {ended.context_percent}% full")
    return " · ".join([duration(ended.seconds), *usage]) if usage or ended.seconds >= NOTICEABLE_S else ""
