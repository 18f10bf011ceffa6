"""Which of a sandboxed agent's requests are allowed without asking the user. No I/O.

The rules:

1. Outside a sandbox, none is, and nothing is offered.
2. Only a routine request can be: `runners/routine_requests.py` says which. It gets its allow-once option.
3. The user's "rest of this turn" ends with that turn. `auto_allow` gives it to each turn from its start.
"""

import secrets
from collections.abc import Sequence

from topicbus_protocol.items import MAX_OPTIONS, Option

MAX_IN_A_TURN = 5000  # Each is stored. Past this the user is asked again.


class TurnAllowance:
    """Owns what the running turn may do unasked."""

    def __init__(self, *, is_sandboxed: bool = False, from_the_start: bool = False) -> None:
        # Its id is random, so that no option of an agent's can pass for it.
        self.option = Option(f"rest-{secrets.token_hex(8)}", "Allow the rest of this turn")
        self._is_sandboxed = is_sandboxed
        self._from_the_start = from_the_start
        self._is_granted = False
        self._used = 0

    def begin_turn(self) -> None:
        self._is_granted, self._used = self._from_the_start, 0

    def grant(self) -> None:
        self._is_granted = True

    def choice_among(self, options: Sequence[Option]) -> Option | None:
        """Finds the option that would be picked for a routine request, if this allowance could cover it."""
        once = [option for option in options if option.effect == "allow_once"]
        # Between two ways to allow, the user chooses. And the option's id must name nothing else.
        is_plain = len(once) == 1 and sum(option.id == once[0].id for option in options) == 1
        has_room = self._used < MAX_IN_A_TURN and len(options) < MAX_OPTIONS
        return once[0] if self._is_sandboxed and is_plain and has_room else None

    def take(self) -> bool:
        """Counts one more request as allowed. Returns False if the user must be asked."""
        if not self._is_granted or self._used >= MAX_IN_A_TURN:
            return False
        self._used += 1
        return True
