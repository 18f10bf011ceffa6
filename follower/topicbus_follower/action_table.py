"""The git actions that have a module of their own, by `GitAction.what`."""

from topicbus_follower.action_calls import ActionHandler, FollowerParts
from topicbus_follower.channel.relay import RELAY_ACTION, relay_handler
from topicbus_follower.merging import MERGE_ACTION, merge_handler
from topicbus_follower.races.actions import RaceActions
from topicbus_follower.shipping import ship_handler
from topicbus_protocol.races import RACE_ACTION


def action_handlers(parts: FollowerParts) -> dict[str, ActionHandler]:
    return {
        "ship": ship_handler(parts),
        RACE_ACTION: RaceActions(parts).handle,
        MERGE_ACTION: merge_handler(parts),
        RELAY_ACTION: relay_handler(parts),
    }
