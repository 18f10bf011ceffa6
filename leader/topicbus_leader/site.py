"""Where a leader runs, and how it is set up."""

from msgspec import Struct

from topicbus_shared.config import Settings
from topicbus_shared.paths import Home


class Site(Struct, frozen=True):
    home: Home
    settings: Settings
