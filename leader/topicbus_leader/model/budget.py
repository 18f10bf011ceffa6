"""The daily budget: which day it is, how much is used, and what the user has been told and has decided."""

from datetime import date, datetime, time, timedelta
from enum import IntEnum

from msgspec import Struct

from topicbus_shared.base.money import Money

WARNING_PERCENT = 80


class BudgetLevel(IntEnum):
    AMPLE = 0
    LOW = 1
    USED_UP = 2


class BudgetDay(Struct, frozen=True):
    """It holds for one day and one budget. When either changes, a new one begins."""

    day: date
    budget: Money
    level: BudgetLevel = BudgetLevel.AMPLE  # The user has been told of it.
    resumed: frozenset[str] = frozenset()  # The workspaces that go on although it is used up.
    all_resumed: bool = False
    told_of_currency: bool = False

    def pause_end(self, workspace_id: str) -> float | None:
        """Says until when the budget pauses this workspace, if it does."""
        is_resumed = self.all_resumed or workspace_id in self.resumed
        return day_span(self.day)[1] if self.level is BudgetLevel.USED_UP and not is_resumed else None


def day_of(when: float) -> date:
    return datetime.fromtimestamp(when).date()


def day_span(day: date) -> tuple[float, float]:
    """Gives a day's first moment, and the next day's. They are not always 24 hours apart."""
    start = datetime.combine(day, time(0))
    return start.timestamp(), (start + timedelta(days=1)).timestamp()


def percent_used(spent: Money, budget: Money) -> int:
    return 100 * spent.micros // budget.micros


def level_of(spent: Money, budget: Money) -> BudgetLevel:
    percent = percent_used(spent, budget)
    if percent >= 100:
        return BudgetLevel.USED_UP
    return BudgetLevel.LOW if percent >= WARNING_PERCENT else BudgetLevel.AMPLE
