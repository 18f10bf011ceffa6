"""A workspace's tally: what has happened there since the last digest. It stays small, however much has."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from topicbus_leader.model.events import TurnEnded
from topicbus_leader.model.state import TurnRecord, TurnState
from topicbus_leader.model.turn_facts import TurnFacts
from topicbus_leader.model.usage import Usage
from topicbus_leader.model.user_message import CONTINUE_PREFACE, prompt_excerpt
from topicbus_shared.base.text import clip

KEPT_TURNS = 3  # The newest that finished, and as many that failed. The rest are only counted.
FAILURES = (TurnState.FAILED, TurnState.INTERRUPTED, TurnState.PARKED)

_GIST_CHARS = 160
_READ_CHARS = 2000
_CODE_BLOCK = re.compile(r"(?ms)^ *(```|~~~).*?(^ *\1|\Z)")
_NO_PROSE = re.compile(r"(?m)^ *(#+ .*|\|.*|[-=*_]{3,} *)$")  # Headings, tables and rules.
_MARKUP = re.compile(r"(?m)\*\*|`+|^ *(#+|>|[-*+]) +")
_LINK = re.compile(r"!?\[([^\[\]\n]*)\]\([^()\s]*\)")
_WHOLE_SENTENCES = re.compile(r".{40,}[.!?](?= )")


class Ending(NamedTuple):
    event: TurnEnded
    turn: TurnRecord


class ToldTurn(Struct, frozen=True):
    """A turn as a digest tells of it."""

    id: str
    state: str
    prompt: str
    gist: str  # Of its answer, or of why it failed.


class Tally(Struct, frozen=True, omit_defaults=True):
    finished: int = 0
    failed: int = 0
    stopped: int = 0
    last_finished: tuple[ToldTurn, ...] = ()  # Oldest first.
    last_failed: tuple[ToldTurn, ...] = ()
    files: int = 0  # A file counts once for each turn that changed it.
    added: int = 0
    removed: int = 0
    usage: Usage = Usage()
    late_runs: int = 0  # These two are of schedules.
    skipped_runs: int = 0


def is_told(ended: TurnEnded) -> bool:
    """A prompt that was skipped never ran, and one that was moved ends in another workspace."""
    return ended.state not in (TurnState.SKIPPED, TurnState.MOVED)


def add_endings(tally: Tally, endings: Sequence[Ending]) -> Tally:
    """Adds the ends of turns, oldest first."""
    finished = [each for each in endings if each.event.state is TurnState.ANSWERED]
    failed = [each for each in endings if each.event.state in FAILURES]
    facts = [ended.facts for ended, _ in endings if ended.facts]
    return replace(
        tally,
        finished=tally.finished + len(finished),
        failed=tally.failed + len(failed),
        stopped=tally.stopped + len(endings) - len(finished) - len(failed),
        last_finished=_newest(tally.last_finished, finished),
        last_failed=_newest(tally.last_failed, failed),
        files=tally.files + sum(each.files for each in facts),
        added=tally.added + sum(each.added for each in facts),
        removed=tally.removed + sum(each.removed for each in facts),
    )


def gist(answer: str, narration_chars: int = 0) -> str:
    """Takes the first words of an answer's final message, as one line with no Markdown."""
    final = (answer[narration_chars:].lstrip() or answer)[:_READ_CHARS]
    prose = _NO_PROSE.sub("", _CODE_BLOCK.sub("", final))
    words = " ".join(_MARKUP.sub("", _LINK.sub(r"\1", prose if prose.strip() else final)).split())
    if len(words) > _GIST_CHARS and (found := _WHOLE_SENTENCES.match(words[: _GIST_CHARS + 1])):
        return found[0]
    return clip(words, _GIST_CHARS)


def _newest(kept: tuple[ToldTurn, ...], endings: Sequence[Ending]) -> tuple[ToldTurn, ...]:
    return (*kept, *(_told(*each) for each in endings[-KEPT_TURNS:]))[-KEPT_TURNS:]


def _told(ended: TurnEnded, turn: TurnRecord) -> ToldTurn:
    prompt = turn.text.removeprefix(CONTINUE_PREFACE) or ", ".join(file.name for file in turn.files)
    words = clip(" ".join(ended.detail[:_READ_CHARS].split()), _GIST_CHARS)
    if ended.state is TurnState.ANSWERED:
        words = gist(ended.answer, (ended.facts or TurnFacts()).narration_chars) or words
    return ToldTurn(ended.turn_id, ended.state, prompt_excerpt(prompt), words)
