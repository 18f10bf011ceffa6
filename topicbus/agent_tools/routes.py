"""How a tool's call reaches the leader: on the bus, or from a sandbox through the follower's channel."""

import asyncio
import os
import secrets
from pathlib import Path

from topicbus_leader import api
from topicbus_protocol.messages import AgentMessage, AgentPost, BusMessage, Done, ProposeSchedule
from topicbus_shared.base.errors import ConfigError
from topicbus_shared.base.text import encodable
from topicbus_shared.bus import channel
from topicbus_shared.bus.requests import request
from topicbus_shared.config.home import DIRECTORY_VARIABLE, WORKSPACE_VARIABLE, Home


def choose_route(home: Home, named: str) -> "BusRoute | ChannelRoute":
    """`named` is the workspace that --workspace gave, if any."""
    own_id = os.environ.get(WORKSPACE_VARIABLE)
    if own_id and os.path.isdir(folder := channel.folder_in_sandbox(own_id)):
        return ChannelRoute(folder, named)
    return BusRoute(home, named)


class BusRoute:
    def __init__(self, home: Home, named: str) -> None:
        self._home = home
        self._named = named

    @property
    def _workspace(self) -> str:
        if not (name := self._named or os.environ.get(WORKSPACE_VARIABLE)):
            raise ConfigError(
                "This command was not run by a workspace's agent, so name a workspace with --workspace."
            )
        return encodable(name)[:200]

    def directory(self) -> str:
        # The follower passes the directory, because a joined machine has no leader's store to look in.
        given = None if self._named else os.environ.get(DIRECTORY_VARIABLE)
        return given or api.read_workspace(self._home, self._workspace).path

    def notify(self, text: str) -> str:
        return self._send(AgentPost(secrets.token_hex(8), self._workspace, text))

    def message(self, target: str, text: str) -> str:
        return self._send(AgentMessage(secrets.token_hex(8), self._workspace, target, text))

    def propose_schedule(self, text: str, when: str) -> str:
        return self._send(ProposeSchedule(secrets.token_hex(8), self._workspace, text, when))

    def send_file(self, name: str, data: bytes, caption: str) -> str:
        return self._send(AgentPost(secrets.token_hex(8), self._workspace, caption, name), data)

    def list_workspaces(self) -> str:
        status = api.read_status(self._home)
        return "\n".join(
            f"{workspace.slot} {workspace.name} ({workspace.state}) {workspace.path}"
            + f" on {workspace.machine}" * (len(status.hosts) > 1)
            for workspace in status.workspaces
        )

    def _send(self, message: BusMessage, file: bytes | None = None) -> str:
        return asyncio.run(request(self._home, message, Done, file=file)).text


class ChannelRoute:
    def __init__(self, folder: Path, named: str) -> None:
        self._folder = folder
        self._named = named

    def directory(self) -> str:
        return os.environ.get(DIRECTORY_VARIABLE) or os.getcwd()

    def notify(self, text: str) -> str:
        return channel.call_follower(self._folder, channel.NotifyCall(text, workspace=self._named))

    def message(self, target: str, text: str) -> str:
        return channel.call_follower(self._folder, channel.MessageCall(target, text, workspace=self._named))

    def propose_schedule(self, text: str, when: str) -> str:
        return channel.call_follower(self._folder, channel.ScheduleCall(text, when, workspace=self._named))

    def send_file(self, name: str, data: bytes, caption: str) -> str:
        call = channel.SendFileCall(name, len(data), caption, workspace=self._named)
        return channel.call_follower(self._folder, call, data)

    def list_workspaces(self) -> str:
        return channel.call_follower(self._folder, channel.ListCall())
