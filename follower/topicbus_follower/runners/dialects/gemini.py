"""Gemini announces a change of mode as message text."""

from topicbus_follower.runners.dialects.base import Dialect


class Gemini(Dialect):
    def is_status(self, text: str) -> bool:
        return text.startswith("[MODE_UPDATE] ")
