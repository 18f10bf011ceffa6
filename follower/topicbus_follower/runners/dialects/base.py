"""How an ACP agent behaves unless its own module says otherwise."""


class Dialect:
    quiet_s = 3.0  # A self-started turn ends after this much silence, with no tool call or request open.

    def is_status(self, text: str) -> bool:
        """Checks whether a chunk of message text is the agent's status, and no part of an answer."""
        return False

    def ends_self_started_turn(self, update: object) -> bool:
        """Checks whether this update is the agent's signal that it has finished what it began by itself."""
        return False
