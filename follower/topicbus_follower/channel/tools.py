"""What each call on the channel does. This is all that a sandboxed agent can ask of topicbus."""

import asyncio
import secrets
from typing import assert_never

from topicbus_follower.channel import relay
from topicbus_follower.channel.rate import CallRate
from topicbus_follower.host import JournalHost
from topicbus_follower.workspace import LocalWorkspace
from topicbus_protocol import capabilities
from topicbus_protocol.messages import AgentPost, Done, ProposeSchedule
from topicbus_shared.base.errors import Rejected, Unreachable
from topicbus_shared.bus.channel import (
    ChannelCall,
    ListCall,
    MessageCall,
    NotifyCall,
    ScheduleCall,
    SendFileCall,
)
from topicbus_shared.bus.requests import request
from topicbus_shared.config.home import Home

MAX_MESSAGES_AN_HOUR = 20  # Each asks the user for a tap.

_LEADER_WAIT_S = 10.0  # Enough for a failover.


class ChannelTools:
    """Acts for one workspace. It chooses each request's id too, so a call cannot repeat or block another."""

    def __init__(self, home: Home, workspace: LocalWorkspace, host: JournalHost) -> None:
        self._home = home
        self._workspace = workspace
        self._host = host
        self._messages = CallRate(MAX_MESSAGES_AN_HOUR, 3600, "messages an hour")

    async def carry_out(self, call: ChannelCall, file: bytes | None = None) -> str:
        """Returns a text for the agent to read, or raises `TopicbusError`."""
        own, request_id = self._workspace, secrets.token_hex(8)
        if call.workspace not in ("", own.id, own.name):
            raise Rejected(f"In its sandbox, an agent speaks only for {own.name}. Leave out --workspace.")
        match call:
            case NotifyCall():
                return await self._ask_leader(AgentPost(request_id, own.id, call.text))
            case SendFileCall():
                name = call.name.rpartition("/")[2] or "file"
                return await self._ask_leader(AgentPost(request_id, own.id, call.caption, name), file)
            case ScheduleCall():
                return await self._ask_leader(ProposeSchedule(request_id, own.id, call.text, call.when))
            case ListCall():
                return (
                    f"{own.name} (sandboxed) {own.path}\n"
                    "A sandbox hides the other workspaces. To message one, use the name that the user gives."
                )
            case MessageCall():
                return self._offer_message(request_id, call)
            case _:
                assert_never(call)

    def _offer_message(self, request_id: str, call: MessageCall) -> str:
        if self._home.remote.exists():
            raise Rejected("An agent on a joined machine cannot message other workspaces.")
        if not self._host.leader_can(capabilities.CARDS):
            raise Rejected("A message from a sandbox needs the user's tap. Upgrade the leader for that.")
        target = " ".join(call.target.split())
        if target in ("", self._workspace.name):
            raise Rejected("Name another workspace. A workspace cannot message itself.")
        self._messages.take()
        self._host.report(relay.card(request_id, target, call.text))
        return "Not sent yet: you are in a sandbox, so the user is asked whether to pass it on. Do not wait."

    async def _ask_leader(self, message: AgentPost | ProposeSchedule, file: bytes | None = None) -> str:
        """Sends a request, and waits a little for a leader that is away. A repeat has the same id."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + _LEADER_WAIT_S
        while True:
            try:
                return (await request(self._home, message, Done, file=file)).text
            except Unreachable:
                if loop.time() >= deadline:
                    raise Unreachable(
                        "No leader answers. Try again later, or say it in your answer."
                    ) from None
                await asyncio.sleep(0.25)
