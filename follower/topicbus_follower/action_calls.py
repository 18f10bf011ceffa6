"""What the handler of a git action is given, and what it returns. `git_actions.py` calls the handlers."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from topicbus_follower.git.checkpointer import Checkpointer
from topicbus_follower.plan import FollowerPlan
from topicbus_follower.turn_loop import TurnLoop
from topicbus_protocol.items import GitAction, Report
from topicbus_shared.config.home import Home
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import git_actions


class FollowerParts(NamedTuple):
    home: Home
    settings: Settings
    plan: FollowerPlan
    db: Database
    turns: TurnLoop
    checkpointer: Checkpointer


class ActionCall(NamedTuple):
    """One action that is being carried out."""

    db: Database
    seq: int
    action: GitAction
    resumed: bytes | None = None  # The state that an earlier follower gave `begin` before it died.

    async def begin(self, state: bytes, cut_short: str) -> None:
        """Commits an intent, in place of any earlier one. No prompt starts until the action has ended."""
        intent = git_actions.StepIntent(self.action, state, cut_short)
        await self.db.write("errand.begin", lambda tx: git_actions.begin(tx, self.seq, intent))


# A function runs in the commit that ends the action, and gives the report.
ActionResult = Report | Callable[[Tx], Report | None] | None
ActionHandler = Callable[[ActionCall], Awaitable[ActionResult]]
