"""What differs between ACP agents, in one module for each.

An agent is known by the name that it gives in `initialize`, so `--acp` treats it as its preset does.
"""

from collections.abc import Sequence

from topicbus_follower.runners.dialects.base import Dialect
from topicbus_follower.runners.dialects.claude import Claude
from topicbus_follower.runners.dialects.codex import Codex
from topicbus_follower.runners.dialects.gemini import Gemini
from topicbus_follower.runners.dialects.opencode import Opencode
from topicbus_follower.runners.dialects.pi import Pi
from topicbus_follower.runners.dialects.terminal import TerminalProgram
from topicbus_follower.runners.presets import program_of

__all__ = ["Dialect", "dialect_of", "terminal_program_of"]

_BY_AGENT_NAME = {
    "@agentclientprotocol/claude-agent-acp": Claude(),
    "@agentclientprotocol/codex-acp": Codex(),
    "gemini-cli": Gemini(),
    "OpenCode": Opencode(),
    "pi-acp": Pi(),
}


def dialect_of(agent_name: str) -> Dialect:
    return _BY_AGENT_NAME.get(agent_name, Dialect())


def terminal_program_of(acp_command: Sequence[str]) -> TerminalProgram | None:
    program = program_of(acp_command)
    terminals = (dialect.terminal for dialect in _BY_AGENT_NAME.values())
    return next((terminal for terminal in terminals if terminal and terminal.acp_program == program), None)
