"""Words a `UsageReport` at a phone's width. The chat and the terminal show the same."""

from collections.abc import Iterable

from topicbus_leader.model import budget as rules
from topicbus_leader.model.budget import BudgetLevel
from topicbus_leader.model.usage import NO_COST, Usage
from topicbus_leader.render.text import Text, styled
from topicbus_leader.views.usage import MONTH_DAYS, WEEK_DAYS, UsagePeriod, UsageReport
from topicbus_shared.base.money import Money
from topicbus_shared.base.text import clip, plural

MAX_CHAT_ROWS = 5  # In each list. The rest are counted.

_NAME_CHARS = 11
_BAR_CHARS = 5
_EIGHTHS = "▏▎▍▌▋▊▉█"
_HEIGHTS = "▁▂▃▄▅▆▇█"


def describe_usage(report: UsageReport, max_rows: int | None = None) -> Text:
    month = report.last_days(MONTH_DAYS)
    if not month.by_spender:
        return Text("\n".join([f"No turn has ended in the last {MONTH_DAYS} days.", *_budget_lines(report)]))
    currency = report.budget.currency if report.budget else _main_currency(month.total)
    text = Text()
    for title, count in (("Today", 1), (f"{WEEK_DAYS} days", WEEK_DAYS), (f"{MONTH_DAYS} days", MONTH_DAYS)):
        period = report.last_days(count)
        text += styled("bold", title) + f" · {_summary(period.total)}\n"
        if count == 1:
            text += "".join(f"{line}\n" for line in _budget_lines(report))
        # A period that adds nothing to the shorter one needs no table.
        if period.total.turns > (0 if count == 1 else report.last_days(_shorter(count)).total.turns):
            trend = [_trend(report.days[:count], currency)] * (count > 1 and bool(period.total.costs))
            text += styled("pre", "\n".join([*trend, *_table(report, period, currency, max_rows)])) + "\n"
        text += "\n"
    text += "\n".join(_remarks(month))
    return text.cut(0, len(text.text.rstrip()))


def _shorter(days: int) -> int:
    return WEEK_DAYS if days > WEEK_DAYS else 1


def _main_currency(usage: Usage) -> str:
    return usage.costs[0].currency if usage.costs else ""


def _summary(usage: Usage) -> str:
    if not usage.turns:
        return "no turns"
    tokens = [f"{_short(usage.tokens)} tokens"] * bool(usage.tokens)
    return " · ".join([usage.shown_cost, *tokens, plural(usage.turns, "turn")])


def _budget_lines(report: UsageReport) -> list[str]:
    if (budget := report.budget) is None:
        return []
    today = report.days[0].total
    percent = rules.percent_used(today.cost_in(budget.currency), budget)
    filled = min(10, percent // 10)
    lines = [f"{'▰' * filled}{'▱' * (10 - filled)} {percent}% of {budget}"]
    if (standing := report.standing) and standing.level is BudgetLevel.USED_UP:
        resumed = f", except {len(standing.resumed)} that you resumed" * bool(standing.resumed)
        paused = f"⏸ Workspaces are paused until midnight{resumed}."
        lines.append("▶️ Resumed, with no limit for today." if standing.all_resumed else paused)
    if any(cost.currency != budget.currency for cost in today.costs):
        lines.append(f"Only {budget.currency} counts towards the budget.")
    return lines


def _table(report: UsageReport, period: UsagePeriod, currency: str, max_rows: int | None) -> list[str]:
    workspaces = [(report.names[key], usage) for key, usage in period.by_workspace.items()]
    whole = period.total.cost_in(currency)
    return [
        *_rows(workspaces, whole, max_rows),
        "by agent",
        *_rows(period.by_agent.items(), whole, max_rows),
    ]


def _rows(named: Iterable[tuple[str, Usage]], whole: Money, max_rows: int | None) -> list[str]:
    """Makes a row for each, the dearest first. Its bar is its share of the whole."""
    ranked = sorted(named, key=lambda row: (-row[1].cost_in(whole.currency).micros, -row[1].tokens, row[0]))
    rows = []
    for name, usage in ranked[:max_rows]:
        share = usage.cost_in(whole.currency).micros / (whole.micros or 1)
        cost = f"{_bar(share):<{_BAR_CHARS}} {usage.shown_cost:>7}" if usage.costs else "no cost given"
        tokens = _short(usage.tokens) if usage.tokens else ""
        rows.append(f"{clip(name, _NAME_CHARS):<{_NAME_CHARS}} {cost} {tokens:>5}".rstrip())
    return rows + [f"and {len(ranked) - len(rows)} more"] * (len(ranked) > len(rows))


def _bar(share: float) -> str:
    whole, rest = divmod(max(1, round(share * _BAR_CHARS * 8)) if share else 0, 8)
    return _EIGHTHS[-1] * whole + (_EIGHTHS[rest - 1] if rest else "")


def _trend(days: list[UsagePeriod], currency: str) -> str:
    """Draws one column for each day, with today last."""
    costs = [day.total.cost_in(currency).micros for day in reversed(days)]
    return "".join(_HEIGHTS[round(7 * cost / max(costs))] if cost else "·" for cost in costs)


def _remarks(month: UsagePeriod) -> list[str]:
    silent = sorted(agent for agent, usage in month.by_agent.items() if not usage.costs)
    partial = sum(usage.turns_without_cost for usage in month.by_agent.values() if usage.costs)
    remarks = [f"{clip(', '.join(silent), 200)}: {NO_COST}, so none is counted."] * bool(silent)
    return remarks + [f"{plural(partial, 'other turn' if silent else 'turn')}: {NO_COST}."] * bool(partial)


def _short(count: int) -> str:
    """Rounds a count to at most five characters."""
    for unit, size in (("B", 10**9), ("M", 10**6), ("k", 10**3)):
        if count >= size * 0.9995:
            return f"{count / size:.{0 if count >= size * 9.95 else 1}f}{unit}"
    return str(count)
