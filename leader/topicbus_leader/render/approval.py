"""Lays an approval out so that all of it can be read before its buttons: as messages, or else as a file."""

from msgspec import Struct

from topicbus_leader.render.answer import MAX_PARTS
from topicbus_leader.render.cost import render_cost
from topicbus_leader.render.file_names import unlinked
from topicbus_leader.render.markdown import render
from topicbus_leader.render.split import MAX_UNITS, split
from topicbus_leader.render.text import Mark, Text, styled
from topicbus_protocol.items import ApprovalAsked, Option
from topicbus_shared.base.text import clip, excerpt, printable

_PART_UNITS = MAX_UNITS - 160  # Closing the buttons adds the verdict to their message.
_MAX_LABEL_CHARS = 60
_PHONE_LABEL_CHARS = 45  # A phone may cut a longer label, so the message gives that name too.
_MAX_BOLD_CHARS = 200
# A request is laid out again inside a write, for its card or a new topic, and all other writes wait for that.
_MAX_RENDER_COST = 4000


class ApprovalLayout(Struct, frozen=True):
    parts: list[Text] = []  # The buttons go under the last.
    file_name: str = ""  # If set, the whole approval goes first, as a file of this name.
    file: bytes = b""


def lay_out_approval(asked: ApprovalAsked) -> ApprovalLayout:
    title = _visible(asked.title).strip() or "The agent asks"
    reason, detail = _visible(asked.reason).strip(), _visible(asked.detail).rstrip()
    names = _long_names(asked.options)
    icon = Text("❓ " if asked.is_question else "🔐 ")
    said = _quote(_visible(asked.said).strip())
    hint = styled("italic", "Write your answer, or reply to this message." * asked.takes_text)
    whole = "\n\n".join(filter(None, [title, reason, detail, names]))
    if len(whole) <= MAX_PARTS * _PART_UNITS:
        heading = icon + (styled("bold", title) if len(title) <= _MAX_BOLD_CHARS else unlinked(title))
        body = _join("\n", heading, said, unlinked(reason), _format_detail(asked, detail))
        parts = split(_join("\n\n", body, unlinked(names), hint), _PART_UNITS)
        if len(parts) <= MAX_PARTS:
            return ApprovalLayout(parts)
    file_name = "plan.md" if asked.is_plan else "request.txt"
    pointer = unlinked(f"All {len(whole):,} characters are in {file_name}, above. Read it before you answer.")
    summary = _join("\n", icon + styled("bold", excerpt(title)), said, pointer)
    return ApprovalLayout(split(_join("\n\n", summary, hint), _PART_UNITS), file_name, f"{whole}\n".encode())


def button_labels(options: tuple[Option, ...]) -> list[str]:
    """Shortens the options' names for their buttons. They are numbered if two would look the same."""
    return [clip(name, _MAX_LABEL_CHARS) for name in _names(options)]


def _names(options: tuple[Option, ...]) -> list[str]:
    names = [printable(" ".join(option.name.split())) or "(unnamed)" for option in options]
    if len({clip(name, _MAX_LABEL_CHARS) for name in names}) < len(set(names)):
        return [f"{number}. {name}" for number, name in enumerate(names, 1)]
    return names


def _long_names(options: tuple[Option, ...]) -> str:
    lines = [f"• {name}" for name in _names(options) if len(name) > _PHONE_LABEL_CHARS]
    return "\n".join(["Long options, in full:", *lines]) if lines else ""


def _format_detail(asked: ApprovalAsked, detail: str) -> Text:
    if asked.is_plan and detail:
        return Text("\n") + _render_if_quick(detail)
    detail = detail.expandtabs(4)  # Telegram would turn each tab into one space.
    return Text(detail) if asked.is_question else styled("pre", detail)


def _quote(markdown: str) -> Text:
    text = _render_if_quick(markdown)
    marks = tuple(mark for mark in text.marks if mark.kind != "blockquote")  # Quotes cannot nest.
    return Text(text.text, (Mark("blockquote", 0, len(text.text)), *marks)) if text.text else Text()


def _render_if_quick(markdown: str) -> Text:
    return render(markdown) if render_cost(markdown) <= _MAX_RENDER_COST else Text(markdown)


def _visible(text: str) -> str:
    """Spells out control characters, which Telegram would drop, or obey by reordering the text."""
    return printable(text.replace("\r\n", "\n"), keep="\n\t")


def _join(gap: str, first: Text, *others: Text) -> Text:
    return sum((Text(gap) + other for other in others if other.text), first)
