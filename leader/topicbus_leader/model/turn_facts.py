"""The numbers that are kept with a turn's end."""

import re

from msgspec import Struct

from topicbus_protocol.items import Ended

# How `Ended.changes` begins. Released followers send it too, so its form is part of the protocol.
_CHANGES = re.compile(r"(\d[\d,]{0,14}) files? changed, \+(\d[\d,]{0,14}) −(\d[\d,]{0,14}):")


class TurnFacts(Struct, frozen=True, omit_defaults=True):
    files: int = 0
    added: int = 0  # These two count lines.
    removed: int = 0
    narration_chars: int = 0  # As in `Ended`.


def facts_of(ended: Ended) -> TurnFacts | None:
    """Returns None if there are none, so that such a turn's event gets no larger."""
    found = _CHANGES.match(ended.changes)
    files, added, removed = [int(each.replace(",", "")) for each in found.groups()] if found else [0, 0, 0]
    facts = TurnFacts(files, added, removed, ended.narration_chars)
    return None if facts == TurnFacts() else facts
