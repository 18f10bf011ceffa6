"""What turns have used, and its sums."""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from topicbus_shared.base.money import Money

NO_COST = "no cost reported"


class Usage(Struct, frozen=True):
    """The tokens and the cost of some turns."""

    turns: int = 0
    tokens: int = 0
    costs: tuple[Money, ...] = ()  # One for each currency, the largest first. Empty if none was reported.
    turns_without_cost: int = 0

    def cost_in(self, currency: str) -> Money:
        return next((cost for cost in self.costs if cost.currency == currency), Money(0, currency))

    @property
    def shown_cost(self) -> str:
        """Words the cost. One that is not known is never shown as zero."""
        return " + ".join(map(str, self.costs[:3])) + " + …" * (len(self.costs) > 3) or NO_COST


def total(parts: Iterable[Usage]) -> Usage:
    parts, micros = list(parts), Counter[str]()
    for part in parts:
        micros.update({cost.currency: cost.micros for cost in part.costs})
    return Usage(
        sum(part.turns for part in parts),
        sum(part.tokens for part in parts),
        tuple(Money(amount, currency) for currency, amount in micros.most_common()),
        sum(part.turns_without_cost for part in parts),
    )
