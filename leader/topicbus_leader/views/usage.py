"""What was spent today, this week and this month, for `/spend` and `topicbus usage`."""

import time
from collections import defaultdict
from datetime import date, timedelta
from typing import Any, NamedTuple

from topicbus_leader.model import budget as rules
from topicbus_leader.model.budget import BudgetDay
from topicbus_leader.model.usage import Usage, total
from topicbus_leader.store import budget_day, lookup, records, spending
from topicbus_leader.store.snapshot import read_snapshot
from topicbus_leader.store.spending import Spender
from topicbus_shared.base.money import Money
from topicbus_shared.bus.remote import require_local
from topicbus_shared.config.home import Home
from topicbus_shared.db.transaction import Reader

WEEK_DAYS, MONTH_DAYS = 7, 30


class UsagePeriod(NamedTuple):
    first_day: date
    by_spender: dict[Spender, Usage]

    @property
    def total(self) -> Usage:
        return total(self.by_spender.values())

    @property
    def by_workspace(self) -> dict[str, Usage]:
        return _grouped([(spender.workspace_id, usage) for spender, usage in self.by_spender.items()])

    @property
    def by_agent(self) -> dict[str, Usage]:
        return _grouped([(spender.agent, usage) for spender, usage in self.by_spender.items()])


class UsageReport(NamedTuple):
    days: list[UsagePeriod]  # Today first.
    names: dict[str, str]  # By workspace id.
    budget: Money | None
    standing: BudgetDay | None  # None unless a leader has held today to this budget.

    def last_days(self, count: int) -> UsagePeriod:
        parts = defaultdict(list)
        for day in self.days[:count]:
            for spender, usage in day.by_spender.items():
                parts[spender].append(usage)
        return UsagePeriod(self.days[count - 1].first_day, {key: total(each) for key, each in parts.items()})

    def as_json(self) -> dict[str, Any]:
        """Gives the fields that docs/how-to/spending.md lists."""
        return {
            "today": self._period_json(self.days[0]),
            "week": self._period_json(self.last_days(WEEK_DAYS)),
            "month": self._period_json(self.last_days(MONTH_DAYS)),
            "days": [self._period_json(day) for day in self.days if day.by_spender],
            "budget": self.budget and self._budget_json(self.budget),
        }

    def _period_json(self, period: UsagePeriod) -> dict[str, Any]:
        by_workspace = [
            {"workspace": self.names[spender.workspace_id], **spender._asdict(), **_usage_json(usage)}
            for spender, usage in period.by_spender.items()
        ]
        by_agent = [{"agent": agent, **_usage_json(usage)} for agent, usage in period.by_agent.items()]
        first_day = period.first_day.isoformat()
        return {
            "from": first_day,
            **_usage_json(period.total),
            "workspaces": by_workspace,
            "agents": by_agent,
        }

    def _budget_json(self, budget: Money) -> dict[str, Any]:
        return {
            "amount": budget.amount,
            "currency": budget.currency,
            "spent": self.days[0].total.cost_in(budget.currency).amount,
            "resets_at": rules.day_span(self.days[0].first_day)[1],
        }


def read_usage(home: Home, budget: Money | None) -> UsageReport:
    """Reads the report from outside the leader. The last leader's budget counts, if `budget` is None."""
    require_local(home)
    with read_snapshot(home) as db:
        stored = budget_day.get(db) if db else None  # A leader's variables may not be this terminal's.
        return report(db, time.time(), budget or (stored.budget if stored else None))


def report(db: Reader | None, now: float, budget: Money | None) -> UsageReport:
    today = rules.day_of(now)
    dates = [today - timedelta(days=age) for age in range(MONTH_DAYS)]
    if db is None:
        return UsageReport([UsagePeriod(day, {}) for day in dates], {}, budget, None)
    days = [UsagePeriod(day, spending.by_spender(db, *rules.day_span(day))) for day in dates]
    workspace_ids = {spender.workspace_id for day in days for spender in day.by_spender}
    stored = budget_day.get(db)
    standing = stored if stored and (stored.day, stored.budget) == (today, budget) else None
    return UsageReport(days, {each: name_of(db, each) for each in workspace_ids}, budget, standing)


def name_of(db: Reader, workspace_id: str) -> str:
    return (
        lookup.shown_name_of(db, workspace_id) if records.workspace_or_none(db, workspace_id) else "unknown"
    )


def _grouped(parts: list[tuple[str, Usage]]) -> dict[str, Usage]:
    groups = defaultdict(list)
    for key, usage in parts:
        groups[key].append(usage)
    return {key: total(each) for key, each in groups.items()}


def _usage_json(usage: Usage) -> dict[str, Any]:
    return {
        "turns": usage.turns,
        "tokens": usage.tokens or None,
        "cost": {cost.currency: cost.amount for cost in usage.costs} or None,
        "turns_without_cost": usage.turns_without_cost,
    }
