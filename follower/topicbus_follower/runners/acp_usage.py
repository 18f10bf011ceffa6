"""Turns what an ACP agent says of tokens and cost into amounts that can be added up.

The rules:

1. A cost is the session's running total, so only its rise counts. The dialect says what it starts from in a
   session that is resumed. If that is unknown, the first total counts as nothing: it may be that of weeks.
2. A total that falls has started again from 0, unless the dialect says that it may have been rolled back.
3. A total of 0 is no cost: agents give it for a model whose price they do not know.
4. A prompt's reply has its turn's tokens. Some agents tell them earlier too, and those count once.
"""

import asyncio
import math
from collections.abc import Mapping

from acp.connection import StreamEvent

from topicbus_follower.runners.base import Host
from topicbus_follower.runners.dialects import Dialect
from topicbus_shared.base.text import encodable
from topicbus_shared.journal.spending import SessionTotal, UsedSince

_MAX_CURRENCY_CHARS = 10
_MAX_TOTAL = 1e12


class UsageMeter:
    """Owns the running totals of one agent process, and what it has told in its turn."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._dialect = Dialect()
        self._session_id = ""  # Empty until a session is open, so that a replayed history counts nothing.
        self._totals: dict[str, float | None] = {}  # By session id. None is unknown.
        self._turn_tokens = 0
        self._turn_total: tuple[float, str] | None = None  # The last one that was told in this turn.

    async def open(
        self, dialect: Dialect, session_id: str, env: Mapping[str, str], *, is_resumed: bool
    ) -> None:
        """Starts counting. `env` is the agent's environment."""
        total: float | None = 0.0
        if is_resumed:
            last = self._host.last_total(session_id)
            total = await asyncio.to_thread(dialect.resumed_total, session_id, env, last)
        self._dialect, self._session_id, self._totals = dialect, session_id, {session_id: total}
        if total is not None:
            self._host.note_usage(UsedSince(total=SessionTotal(session_id, total)))

    def begin_turn(self) -> None:
        self._turn_tokens, self._turn_total = 0, None

    def observe(self, event: StreamEvent) -> None:
        if not self._session_id:
            return
        self._session_id = encodable(self._dialect.conversation_id(event.message) or self._session_id)
        match event.message:
            case {"result": {"usage": {"totalTokens": int(of_turn)}}}:
                tokens = of_turn - self._turn_tokens
            case message:
                tokens = self._dialect.tokens_told_early(message)
        used = UsedSince(max(0, tokens))
        self._turn_tokens += used.tokens
        # A repeat must not make a cost that is unknown look like 0.
        if (told := self._dialect.running_total(event.message)) and told != self._turn_total:
            used, self._turn_total = used.plus(self._rise_to(*told)), told
        if used != UsedSince():
            self._host.note_usage(used)

    def _rise_to(self, total: float, currency: str) -> UsedSince:
        if not 0 < total < _MAX_TOTAL:
            return UsedSince()
        # An id that is new to this process is a conversation that the agent has just cleared.
        before, self._totals[self._session_id] = self._totals.get(self._session_id, 0.0), total
        if before is not None and total < before and not math.isclose(total, before):
            before = None if self._dialect.total_may_roll_back else 0.0
        return UsedSince(
            amount=None if before is None else max(0.0, total - before),
            currency=encodable(currency[:_MAX_CURRENCY_CHARS]),
            total=SessionTotal(self._session_id, total),
        )
