"""/ship: a commit, a push and a pull request, each shown first and done at most once. See `shipper.py`."""

from topicbus_follower.action_calls import ActionCall, ActionHandler, ActionResult, FollowerParts


def ship_handler(parts: FollowerParts) -> ActionHandler:
    async def handle(call: ActionCall) -> ActionResult:
        # Imported on first use, so that an idle follower does not hold the code.
        from topicbus_follower.shipping.shipper import Shipper

        return await Shipper(parts).handle(call)

    return handle
