"""Text with formatting. Offsets count code points, and become UTF-16 units only when it is sent."""

from itertools import accumulate

from msgspec import Struct
from msgspec.structs import replace


class Mark(Struct, frozen=True, array_like=True):
    kind: str  # A Bot API entity type.
    start: int
    end: int
    extra: str = ""  # A link's address, or a code block's language.


class Text(Struct, frozen=True):
    text: str = ""
    marks: tuple[Mark, ...] = ()

    def __add__(self, other: "Text | str") -> "Text":
        if isinstance(other, str):
            return Text(self.text + other, self.marks)
        shift = len(self.text)
        moved = (replace(mark, start=mark.start + shift, end=mark.end + shift) for mark in other.marks)
        return Text(self.text + other.text, (*self.marks, *moved))

    def cut(self, start: int, end: int) -> "Text":
        """Takes a part of the text, with as much of each mark as lies in it."""
        inside = (
            Mark(mark.kind, max(mark.start, start) - start, min(mark.end, end) - start, mark.extra)
            for mark in self.marks
            if mark.start < end and mark.end > start
        )
        return Text(self.text[start:end], tuple(mark for mark in inside if mark.start < mark.end))

    def entities(self) -> list[dict[str, object]]:
        """Converts the marks to Bot API entities, whose offsets count UTF-16 units."""
        if not self.marks:
            return []
        offsets = utf16_offsets(self.text)
        return [
            {
                "type": mark.kind,
                "offset": offsets[mark.start],
                "length": offsets[mark.end] - offsets[mark.start],
            }
            | ({"url" if mark.kind == "text_link" else "language": mark.extra} if mark.extra else {})
            for mark in self.marks
        ]

    def unformatted(self) -> "Text":
        """Drops the marks. Each link's address is written out after its text."""
        text = self.text
        for link in sorted(
            (mark for mark in self.marks if mark.kind == "text_link"), key=lambda mark: -mark.end
        ):
            text = f"{text[: link.end]} ({link.extra}){text[link.end :]}"
        return Text(text)


def styled(kind: str, text: str, extra: str = "") -> Text:
    return Text(text, (Mark(kind, 0, len(text), extra),) if text.strip() else ())


def utf16_length(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def utf16_offsets(text: str) -> list[int]:
    """Lists the UTF-16 offset of each code point, and of the end."""
    return [0, *accumulate(2 if character > "\uffff" else 1 for character in text)]
