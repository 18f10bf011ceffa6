"""/merge: takes a worktree's branch into its parent's. See `merger.py`.

What every follower needs in order to be merged into is outside this package: `merge_gate.py`, and under it
`git/landing.py`.
"""

from topicbus_follower.action_calls import ActionCall, ActionHandler, ActionResult, FollowerParts

MERGE_ACTION = "merge"


def merge_handler(parts: FollowerParts) -> ActionHandler:
    async def handle(call: ActionCall) -> ActionResult:
        # Imported on first use, so that an idle follower does not hold the code.
        from topicbus_follower.merging.merger import Merger

        return await Merger(parts).handle(call)

    return handle
