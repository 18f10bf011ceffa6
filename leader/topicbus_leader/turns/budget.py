"""Keeping to the daily budget.

The rules:

1. The budget pauses every workspace in the commit that ends the turn which used it up. Under a budget, a
   follower starts nothing between a turn's end and the leader's reply.
2. These pauses follow from the stored `BudgetDay` alone. A new day, or another budget, begins a new one, so
   midnight, a clock that is set and a change of the setting are all one case.
3. Resuming frees a workspace, or all of them, until then.
4. The user is told once of each level, in one message for all workspaces.
"""

import asyncio
import time

from msgspec.structs import replace

from topicbus_leader.model import budget as rules
from topicbus_leader.model.address import Place
from topicbus_leader.model.budget import BudgetDay, BudgetLevel
from topicbus_leader.model.usage import Usage, total
from topicbus_leader.store import budget_day, outbox, records, spending
from topicbus_leader.store.outbox import Button, CloseButtons
from topicbus_leader.turns import pauses
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.money import Money
from topicbus_shared.base.times import show_when
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Reader, Tx

_CLOCK_CHECK_S = 10.0  # A timer does not count the time that the machine is suspended.
_REF = "budget"


def enforce(tx: Tx, settings: Settings) -> None:
    """Brings the pauses and the notices up to date with the day, the budget and what has been spent."""
    before, budget = budget_day.get(tx.db), settings.budget
    if before is None and budget is None:
        return
    today = None
    if budget is not None:
        day = rules.day_of(tx.now)
        kept = before if before and (before.day, before.budget) == (day, budget) else BudgetDay(day, budget)
        used = total(spending.by_spender(tx.db, *rules.day_span(day)).values())
        today = replace(
            kept,
            level=max(kept.level, rules.level_of(used.cost_in(budget.currency), budget)),
            told_of_currency=kept.told_of_currency or bool(_uncounted(used, budget)),
        )
        if before and kept is not before:
            _close_notice(tx, settings, before)
        _announce(tx, settings, kept, today, used)
    elif before:
        _close_notice(tx, settings, before)
    if today != before:
        _change(tx, today)


def admit(tx: Tx, settings: Settings, workspace_id: str) -> None:
    """Holds a registering workspace to the budget. It may be new, or come before the epoch's first check."""
    if _is_outdated(tx.db, settings, tx.now):
        enforce(tx, settings)
    today = budget_day.get(tx.db)
    pauses.set_budget_pause(tx, workspace_id, today.pause_end(workspace_id) if today else None)


def press(tx: Tx, settings: Settings, until: str, workspace_id: str) -> str:
    """Handles a tap on Resume, for one workspace or for all. A button acts only on its own day."""
    today = budget_day.get(tx.db)
    end = today.pause_end(workspace_id) if today else None
    if today is None or end is None or until != f"{end:.0f}":
        raise Rejected("That pause is over.")
    if workspace_id:
        _change(tx, replace(today, resumed=today.resumed | {workspace_id}))
        pause = workspace.pause if (workspace := records.workspace_or_none(tx.db, workspace_id)) else None
        return f"It is still {pause.describe(tx.now)}." if pause else "▶️ Resumed, with no limit for today."
    _change(tx, replace(today, all_resumed=True))
    verdict = "▶️ Resumed all, with no limit for today."
    _close_notice(tx, settings, today, verdict)
    return verdict


def resume_all_button(today: BudgetDay) -> Button:
    return pauses.budget_button("Resume all for today", rules.day_span(today.day)[1], "")


async def keep_enforcing(db: Database, settings: Settings) -> None:
    await db.write("pause.end", lambda tx: begin_epoch(tx, settings))
    while settings.budget is not None:
        now = time.time()
        await asyncio.sleep(min(_CLOCK_CHECK_S, max(0.1, rules.day_span(rules.day_of(now))[1] - now)))
        if _is_outdated(db.read, settings, time.time()):
            await db.write("pause.end", lambda tx: enforce(tx, settings))
    await asyncio.Event().wait()


def begin_epoch(tx: Tx, settings: Settings) -> None:
    enforce(tx, settings)
    if today := budget_day.get(tx.db):
        _change(tx, today)  # An older leader may have rewritten a pause, and the time zone may be another.


def _is_outdated(db: Reader, settings: Settings, now: float) -> bool:
    today = budget_day.get(db)
    if today is None:
        return settings.budget is not None
    return (today.day, today.budget) != (rules.day_of(now), settings.budget)


def _change(tx: Tx, today: BudgetDay | None) -> None:
    budget_day.save(tx, today)
    for workspace in records.workspaces(tx.db):
        if not workspace.deleted:
            pauses.set_budget_pause(tx, workspace.id, today.pause_end(workspace.id) if today else None)


def _announce(tx: Tx, settings: Settings, before: BudgetDay, today: BudgetDay, used: Usage) -> None:
    if settings.chat_id is None:
        return
    place, budget = Place(settings.chat_id, None), today.budget
    spent = used.cost_in(budget.currency)
    if today.level > before.level and today.level is BudgetLevel.USED_UP:
        text = (
            f"⏸ Today's budget is used up: {spent} of {budget}.\n"
            f"All workspaces pause until {show_when(rules.day_span(today.day)[1], tx.now)}, and keep their "
            "prompts. A running turn finishes first, so the cost can overshoot. See /spend."
        )
        outbox.post_to_place(tx, place, text, buttons=(resume_all_button(today),), ref=_REF)
    elif today.level > before.level:
        text = (
            f"💸 {rules.percent_used(spent, budget)}% of today's budget is used: {spent} of {budget}.\n"
            "At 100%, workspaces pause after their running turn. See /spend."
        )
        outbox.post_to_place(tx, place, text)
    if today.told_of_currency and not before.told_of_currency:
        text = f"💸 The budget is in {budget.currency}, so {_uncounted(used, budget)} today does not count."
        outbox.post_to_place(tx, place, text)


def _uncounted(used: Usage, budget: Money) -> Money | None:
    return next((cost for cost in used.costs if cost.currency != budget.currency), None)


def _close_notice(tx: Tx, settings: Settings, day: BudgetDay, verdict: str = "") -> None:
    if settings.chat_id is not None and day.pause_end("") is not None:
        closing = CloseButtons(_REF, verdict or f"Over at {show_when(tx.now, tx.now)}.")
        outbox.append(tx, outbox.lane_of(Place(settings.chat_id, None)), closing)
