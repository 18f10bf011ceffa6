"""What an ACP agent has said of its own settings."""

from acp import schema

from topicbus_follower.runners.base import Host
from topicbus_follower.runners.dialects import Dialect


class AgentSettings:
    """Owns the modes and options that the agent has announced."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self.modes: schema.SessionModeState | None = None
        self.config_options: list[object] = []

    def observe_update(self, update: object, dialect: Dialect) -> None:
        """Takes note of any update from the agent."""
        match update:
            case schema.CurrentModeUpdate():
                if self.modes:
                    self.modes.current_mode_id = update.current_mode_id
            case schema.ConfigOptionUpdate():
                self.config_options = list(update.config_options)
            case _:
                pass

    def observe_permission(self, chosen: schema.PermissionOption, dialect: Dialect) -> None:
        """Takes note of the user's answer to a request for permission, just before the agent gets it."""
