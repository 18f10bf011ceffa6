"""Which question a typed line answers, if any. No I/O.

A number can mean an approval's option, a notice's button or a prompt. The rules:

1. It answers the newest notice with buttons, unless an approval came later. Otherwise, the oldest approval.
2. A notice's buttons go when the user types anything else, or the agent answers, since it may ask "1 or 2?".
3. If the question changed just before the line came, the user must enter the line again. A late "1" must
   never approve something that they have not read.
"""

from typing import NamedTuple

from topicbus_protocol.messages import Event, TerminalNotice
from topicbus_shared.base.text import excerpt

# For this long after a question closed, or another came on top of it, a line may have been meant for it.
_LATE_ANSWER_S = 30.0
_OVERTAKEN_S = 3.0
_NO_SUCH_OPTION = 999  # An index that the leader refuses as out of range.


class TypedAnswer(NamedTuple):
    source: Event | TerminalNotice
    value: int | str  # An option's index, or words.


class EnterAgain(NamedTuple):
    """The line was not used, for this reason."""

    reason: str


class _Missed(NamedTuple):
    source: Event | TerminalNotice
    what_happened: str
    until: float


class OpenQuestions:
    """Owns the open approvals, the notice whose buttons are on offer, and the question last missed."""

    def __init__(self) -> None:
        self._approvals: dict[str, Event] = {}
        self._answered_here: set[str] = set()
        self.offer: TerminalNotice | None = None
        self._is_offer_expected = False  # The user's last line may have asked for one.
        self._missed: _Missed | None = None

    @property
    def approval(self) -> Event | None:
        return next(iter(self._approvals.values()), None)

    def open_approval(self, approval: Event, now: float) -> None:
        self._approvals[approval.request_id] = approval
        self._withdraw_offer("A request came after", now + _OVERTAKEN_S)

    def close_approval(self, request_id: str, now: float) -> None:
        approval = self._approvals.pop(request_id, None)
        if approval and request_id not in self._answered_here:
            self._missed = _Missed(approval, "Already answered:", now + _LATE_ANSWER_S)
        self._answered_here.discard(request_id)

    def open_offer(self, notice: TerminalNotice, now: float) -> None:
        if (earlier := self.offer or self.approval) and not self._is_offer_expected:
            self._missed = _Missed(earlier, "New choices came after", now + _OVERTAKEN_S)
        self.offer, self._is_offer_expected = notice, False

    def close_offer(self, now: float) -> None:
        if self._is_offer_expected:  # The user has just answered it here.
            self.offer = None
        self._withdraw_offer("Already answered:", now + _LATE_ANSWER_S)

    def agent_answered(self, now: float) -> None:
        self._withdraw_offer("The agent has answered since", now + _LATE_ANSWER_S)

    def command_typed(self) -> None:
        self.offer, self._missed, self._is_offer_expected = None, None, True

    def read(self, line: str, now: float) -> TypedAnswer | EnterAgain | None:
        """Reads a line that is no command. Returns None if it answers nothing, and so is a prompt."""
        missed, self._missed = self._missed, None
        answer = _first_answer(line, self.offer, self.approval)
        if missed and now < missed.until and _parse_answer(missed.source, line) is not None:
            effect = f"answer “{_title(answer.source)}”" if answer else "send it as a prompt"
            return EnterAgain(
                f"{missed.what_happened} “{_title(missed.source)}”. Enter it again to {effect}."
            )
        source, value = answer or (None, None)
        self._is_offer_expected = isinstance(source, TerminalNotice)
        if isinstance(source, TerminalNotice) and isinstance(value, int):
            if value >= len(source.buttons):
                return EnterAgain(
                    f"Choose 1 to {len(source.buttons)}. An empty line dismisses these choices."
                )
            return answer  # The buttons stay until the leader closes them, as they do in the chat.
        if isinstance(source, Event):
            self._answered_here.add(source.request_id)
        self.offer = None
        return answer

    def _withdraw_offer(self, what_happened: str, until: float) -> None:
        if self.offer:
            self._missed, self.offer = _Missed(self.offer, what_happened, until), None


def _first_answer(line: str, *sources: Event | TerminalNotice | None) -> TypedAnswer | None:
    for source in sources:
        if source and (value := _parse_answer(source, line)) is not None:
            return TypedAnswer(source, value)
    return None


def _parse_answer(source: Event | TerminalNotice, line: str) -> int | str | None:
    """Reads a line as an answer. Returns an option's index or free text, or None if it is no answer."""
    if not line:
        return None
    if isinstance(source, Event):
        names, takes_text = [name.casefold() for name in source.options], source.takes_text
    else:
        names = [button.label.strip("✓‹›… ").casefold() for button in source.buttons]
        takes_text = bool(source.reply_hint)
    if line.casefold() in names and not (line.isdecimal() and isinstance(source, TerminalNotice)):
        return names.index(line.casefold())
    if takes_text:
        return line
    if line.isdecimal() and len(line) <= max(2, len(str(len(names)))):
        return int(line) - 1 if int(line) else _NO_SUCH_OPTION  # Options are shown from 1.
    return None


def _title(source: Event | TerminalNotice) -> str:
    if isinstance(source, Event):
        return source.text
    return excerpt(source.text.partition("\n")[0] or " or ".join(button.label for button in source.buttons))
