"""A sandboxed agent's message to another workspace, which only the user's tap passes on.

Any other agent can do what this one cannot, even one in a sandbox of its own. And a prompt may wait until its
workspace is followed without a sandbox, or be moved to another. So no target is exempt.

The card's button holds the message, so it outlives the turn and the follower. The target is looked up only
after the tap, so the agent cannot learn which workspaces exist.
"""

import asyncio

import msgspec

from topicbus_follower.action_calls import ActionCall, ActionHandler, FollowerParts
from topicbus_protocol.items import Card, CardButton, GitAction
from topicbus_protocol.messages import AgentMessage, Done
from topicbus_shared.base.errors import Rejected, TopicbusError, Unreachable
from topicbus_shared.base.text import printable
from topicbus_shared.bus.requests import request

RELAY_ACTION = "relay"


def card(request_id: str, target: str, text: str) -> Card:
    """Shows all of the message, with its control characters spelled out."""
    action = GitAction(RELAY_ACTION, msgspec.json.encode((request_id, target, text)).decode(), confirmed=True)
    return Card(
        f"📨 The agent wants to send this to “{printable(target)}”, whose agent is outside this sandbox.",
        printable(text, keep="\n\t"),
        buttons=(CardButton("Pass it on", action), CardButton("Cancel")),
    )


def relay_handler(parts: FollowerParts) -> ActionHandler:
    async def pass_on(call: ActionCall) -> Card:
        request_id, target, text = msgspec.json.decode(call.action.argument, type=tuple[str, str, str])
        # After a crash this runs again, and the leader takes the id only once.
        message = AgentMessage(request_id, parts.plan.workspace.id, target, text)
        while True:
            try:
                return Card(f"📨 {(await request(parts.home, message, Done)).text}", is_quiet=True)
            except Unreachable:
                await asyncio.sleep(0.5)
            except TopicbusError as error:
                raise Rejected(f"The message was not passed on. {error}") from None

    return pass_on
