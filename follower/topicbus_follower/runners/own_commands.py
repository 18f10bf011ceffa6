"""Tells an agent that cannot use topicbus's MCP tools how to send a file."""

import shlex
from collections.abc import Sequence


def with_file_note(prompt: str, mcp_command: Sequence[str]) -> str:
    """Adds the note to a prompt. A slash command gets none: the agent would read it as an argument."""
    if not mcp_command or prompt.startswith("/"):
        return prompt
    # `… agent mcp` becomes `… agent send-file`. It has a whole path, since PATH may lack topicbus.
    command = shlex.join([*mcp_command[:-1], "send-file"])
    return (
        f"{prompt}\n\n[The user reads your answers in a chat, and cannot open your files. "
        f"To send them a file from this directory, run `{command} PATH`.]"
    )
