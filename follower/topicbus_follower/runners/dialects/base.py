"""How an ACP agent behaves unless its own module says otherwise."""

from pathlib import Path


class Dialect:
    quiet_s = 3.0  # A self-started turn ends after this much silence, with no tool call or request open.
    allow_always_may_change_mode = False  # Whether such an answer can change the mode with no update.
    second_prompt_joins_turn = False  # Whether a prompt sent during a turn steers that turn.

    def is_status(self, text: str) -> bool:
        """Checks whether a chunk of message text is the agent's status, and no part of an answer."""
        return False

    def is_failure(self, last_message: str) -> bool:
        """Checks whether a turn's last message is the model's failure, passed off as an answer."""
        return False

    def ends_self_started_turn(self, update: object) -> bool:
        """Checks whether this update is the agent's signal that it has finished what it began by itself."""
        return False

    def mode_in_text(self, text: str) -> str | None:
        """Reads the mode that a chunk of message text announces, if it announces one."""
        return None

    def is_credible_mode(self, mode: str, *, just_allowed_always: bool) -> bool:
        """Checks whether to believe such text. The model can write it too, and must gain no freedom by it."""
        return False

    def api_key_method(self, cwd: Path) -> str | None:
        """Names the `authenticate` method that makes the agent use the API key in its environment.

        Returns None if there is no such key, or if that could replace a sign-in of the user's.
        """
        return None
