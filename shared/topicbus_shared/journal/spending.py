"""What the agent has used and no turn has reported yet, and the running total that this reaches to.

The two are stored in one commit, and the first leaves in the commit that ends a turn, whoever ends it. So a
crash or a restart counts nothing twice.
"""

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from topicbus_protocol.items import Ended, Spent
from topicbus_shared.db.transaction import Reader, Tx
from topicbus_shared.journal import memory

_ANY_AGENT = "any"  # As the scope in the journal's memory: the next turn may be another agent's.
_UNREPORTED_KEY, _TOTAL_KEY = "unreported usage", "session total"
_MAX_TOKENS = 2**53  # It keeps an agent's wild number within what a report can hold.


class SessionTotal(Struct, frozen=True):
    """What an agent last said that a session has cost so far."""

    session_id: str
    amount: float


class UsedSince(Struct, frozen=True):
    """What an agent has used since it was last asked."""

    tokens: int = 0
    amount: float | None = None  # None if that is not known.
    currency: str = ""
    total: SessionTotal | None = None  # What the next difference is taken from, if that has changed.

    def plus(self, later: "UsedSince") -> "UsedSince":
        summed = replace(
            self, tokens=min(self.tokens + later.tokens, _MAX_TOKENS), total=later.total or self.total
        )
        if later.amount is None:
            return summed
        earlier = self.amount if self.amount and self.currency == later.currency else 0
        return replace(summed, amount=earlier + later.amount, currency=later.currency)


class _Unreported(Struct, frozen=True):
    agent: str
    used: UsedSince


def add(tx: Tx, agent: str, used: UsedSince) -> None:
    earlier = _unreported(tx.db)
    _store(tx, _UNREPORTED_KEY, _Unreported(agent, earlier.used.plus(used) if earlier else used))
    if used.total:
        _store(tx, _TOTAL_KEY, used.total)


def last_total(db: Reader) -> SessionTotal | None:
    stored = memory.recall(db, _ANY_AGENT, _TOTAL_KEY)
    return msgspec.json.decode(stored, type=SessionTotal) if stored else None


def charge(tx: Tx, ended: Ended) -> Ended:
    """Moves all that is unreported into the report of a turn that has run."""
    if (unreported := _unreported(tx.db)) is None:
        return ended
    memory.remember(tx, _ANY_AGENT, _UNREPORTED_KEY, "")
    used = unreported.used
    return replace(ended, tokens=used.tokens, spent=Spent(unreported.agent, used.amount, used.currency))


def _unreported(db: Reader) -> _Unreported | None:
    stored = memory.recall(db, _ANY_AGENT, _UNREPORTED_KEY)
    return msgspec.json.decode(stored, type=_Unreported) if stored else None


def _store(tx: Tx, key: str, value: Struct) -> None:
    memory.remember(tx, _ANY_AGENT, key, msgspec.json.encode(value).decode())
