"""Where a leader runs, and how it is set up."""

from msgspec import Struct

from topicbus_shared.config.home import Home
from topicbus_shared.config.settings import Settings


class LeaderContext(Struct, frozen=True):
    home: Home
    settings: Settings
    scope: str = ""  # The `machine` of this home's own workspaces. It is empty unless hosts share the store.
