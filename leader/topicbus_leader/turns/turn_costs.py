"""Records what each turn has used, from the report of its end.

A follower takes the differences of its agent's running total (its `runners/acp_usage.py`). An older one
sends only that total, in words, so its differences are taken here.
"""

import re

from topicbus_leader.model.state import TurnState
from topicbus_leader.store import chat_facts, followers, records, spending
from topicbus_leader.store.spending import Spender
from topicbus_leader.turns import budget
from topicbus_protocol.items import Ended, Report, SessionReplaced
from topicbus_shared.base.money import Money, reported_cost
from topicbus_shared.base.text import clip, printable
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.transaction import Tx

MAX_TURN_TOKENS = 10**10  # More than this is an agent's mistake.

_MAX_AGENT_CHARS = 40
_TOTAL_IN_WORDS = re.compile(r"(\d{1,12}(?:\.\d{1,12})?) (\S{1,10}) this session")
_UNKNOWN_TOTAL = "unknown"


def observe(tx: Tx, settings: Settings, workspace_id: str, report: Report) -> None:
    """Records what a report means for spending and the budget. Call it before applying the report."""
    if isinstance(report, Ended):
        _record(tx, settings, workspace_id, report)
    elif isinstance(report, SessionReplaced):
        follower = followers.get(tx.db, workspace_id)
        if follower.replacement_id == report.id:
            chat_facts.put(tx, *_fact(workspace_id), _UNKNOWN_TOTAL if follower.replacement_session else "0")


def _record(tx: Tx, settings: Settings, workspace_id: str, ended: Ended) -> None:
    turn = records.own_turn(tx.db, workspace_id, ended.prompt_id)
    has_run = turn is not None and turn.state is TurnState.RUNNING and not turn.joins
    if not (has_run or ended.spent or ended.tokens or ended.cost):  # A restored store may not know the turn.
        return
    from_words = _cost_from_words(
        tx, workspace_id, ended.cost
    )  # Always, since the follower may be downgraded.
    if ended.spent:
        agent, cost = ended.spent.agent, reported_cost(ended.spent.amount, ended.spent.currency)
    else:
        process = followers.get(tx.db, workspace_id).process
        agent, cost = process.agent if process else "", from_words
    spender = Spender(workspace_id, clip(printable(agent), _MAX_AGENT_CHARS) or "unknown")
    tokens = ended.tokens if 0 <= ended.tokens <= MAX_TURN_TOKENS else 0
    spending.add(tx, spender, ended.prompt_id, tokens, cost)
    if cost and settings.budget:
        budget.enforce(tx, settings)


def _cost_from_words(tx: Tx, workspace_id: str, words: str) -> Money | None:
    if (found := _TOTAL_IN_WORDS.fullmatch(words)) is None:
        return None
    last, total = chat_facts.get(tx.db, *_fact(workspace_id)), float(found[1])
    chat_facts.put(tx, *_fact(workspace_id), found[1])
    if last == _UNKNOWN_TOTAL or (last is None and spending.has_only_unrecorded_turns(tx.db, workspace_id)):
        return None  # The total may be that of weeks.
    before = float(last or 0)
    return reported_cost(total - before if total >= before else total, found[2])


def _fact(workspace_id: str) -> tuple[int, str]:
    return 0, f"session cost of {workspace_id}"
