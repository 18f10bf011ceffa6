"""pi's adapter sends a banner as message text just after a new session opens, so it races the first turn."""

import re

from topicbus_follower.runners.dialects.base import Dialect

_BANNER = re.compile(r"pi v\d\S*\n---\n")


class Pi(Dialect):
    def is_status(self, text: str) -> bool:
        return _BANNER.match(text) is not None
