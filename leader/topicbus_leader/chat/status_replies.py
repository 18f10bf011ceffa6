"""/status. In a workspace's topic it waits a moment for the follower, which alone can see the files.

The rules:

1. Each /status gets one reply. A request that waits is in the store, so the next leader answers it.
2. It waits at most `WAIT_S`, and not at all for a follower that cannot answer.
3. Only what the follower read after the request is shown as true now. Any other fact has its age.
"""

import functools
import time
from collections.abc import Collection

from topicbus_leader.chat import dashboard_view, status_view
from topicbus_leader.model.address import Origin
from topicbus_leader.render.text import Text
from topicbus_leader.store import followers, last_checks, outbox, signals, workspace_facts
from topicbus_leader.views.activity import summarize_all, summarize_held
from topicbus_protocol import capabilities
from topicbus_protocol.items import AskFacts, WorkspaceFacts
from topicbus_shared.base.waiting import wait_for_event
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Tx

WAIT_S = 3.0  # Enough for a sleeping follower to start.
MAX_WAITING = 50  # Any further /status is answered at once.


def request(tx: Tx, origin: Origin, workspace_id: str) -> None:
    """Asks the follower for the facts, or replies at once if it cannot give them."""
    follower = followers.get(tx.db, workspace_id)
    can_answer = follower.can(capabilities.FACTS) and not follower.is_away
    if can_answer and len(workspace_facts.requests(tx.db)) < MAX_WAITING:
        followers.deliver(tx, workspace_id, AskFacts())
        workspace_facts.add_request(tx, workspace_id, origin)
    else:
        reply(tx, origin, workspace_id)


def reply(tx: Tx, origin: Origin, workspace_id: str | None, fresh: WorkspaceFacts | None = None) -> None:
    """Shows this workspace, if there is one, and then the others as the dashboard does."""
    summaries, held = summarize_all(tx.db, tx.now), summarize_held(tx.db)
    text, buttons = dashboard_view.dashboard(summaries, held)
    if own := next((each for each in summaries if each.workspace.id == workspace_id), None):
        own_id = own.workspace.id
        known, check = workspace_facts.get(tx.db, own_id), last_checks.get(tx.db, own_id)
        text = status_view.describe(own, followers.get(tx.db, own_id), known, fresh, check, tx.now)
        others = [each for each in summaries if each is not own]
        if others:
            text += Text("\n\nOthers: ") + dashboard_view.dashboard(others, held)[0]
        elif held:  # The dashboard of no workspace would say that there is none.
            text += Text("\n\n") + dashboard_view.dashboard(summaries, held)[0]
    outbox.reply(tx, origin, text, buttons)


async def reply_when_due(db: Database) -> None:
    """Replies to each waiting request once it has its facts, or its time is up."""
    changed = db.signal(signals.STATUS_REQUESTS)
    deadlines: dict[int, float] = {}
    while True:
        changed.clear()
        now, waiting = time.monotonic(), workspace_facts.requests(db.read)
        deadlines = {each.id: deadlines.get(each.id, now + WAIT_S) for each in waiting}
        if due := {each.id for each in waiting if each.facts or deadlines[each.id] <= now}:
            await db.write("status.reply", functools.partial(reply_to_requests, ids=due))
        else:
            await (wait_for_event(changed, min(deadlines.values()) - now) if waiting else changed.wait())


def reply_to_requests(tx: Tx, ids: Collection[int]) -> None:
    for waiting in workspace_facts.requests(tx.db):
        if waiting.id in ids:
            workspace_facts.remove_request(tx, waiting.id)
            reply(tx, waiting.origin, waiting.workspace_id, waiting.facts)
