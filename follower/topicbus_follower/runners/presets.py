"""How to start each known ACP agent so that it asks before it changes things."""

from collections.abc import Mapping

from msgspec import Struct, field

from topicbus_shared.base.errors import ConfigError


class AgentSpec(Struct, frozen=True):
    """How to start one ACP agent, and what to tell the user when that fails."""

    name: str
    command: tuple[str, ...]
    env: Mapping[str, str] = field(default_factory=dict)  # Defaults: the user's own variables win.
    ask_mode: str | None = None  # The mode in which the agent asks before it changes things.
    install: str = ""  # The command that installs the agent.
    sign_in: str = "Sign in with the agent's own command, or set its API key and restart the follower."
    caution: str = ""  # A warning for the topic's greeting.


PRESETS = {
    spec.name: spec
    for spec in (
        AgentSpec(
            "claude",
            ("claude-agent-acp",),
            ask_mode="default",
            install="npm install -g @agentclientprotocol/claude-agent-acp",
            sign_in="Sign in with `claude`, or set ANTHROPIC_API_KEY and restart the follower.",
        ),
        AgentSpec(
            "codex",
            ("codex-acp",),
            env={"INITIAL_AGENT_MODE": "read-only"},
            ask_mode="read-only",
            install="npm install -g @agentclientprotocol/codex-acp",
            sign_in="Sign in with `codex login`, or set OPENAI_API_KEY and restart the follower. "
            "A new key replaces an earlier key or login only after `codex logout`.",
        ),
        AgentSpec(
            "gemini",
            ("gemini", "--acp"),
            # Else it relaunches itself as a child, whose exit would go unseen and leave a prompt hanging.
            env={"GEMINI_CLI_NO_RELAUNCH": "true"},
            ask_mode="default",
            install="npm install -g @google/gemini-cli",
            sign_in="Sign in with `gemini`, or set GEMINI_API_KEY and restart the follower.",
        ),
        AgentSpec(
            "opencode",
            ("opencode", "acp"),
            env={
                "OPENCODE_PERMISSION": '{"edit":"ask","bash":"ask"}',  # It has no ask-first mode.
                "OPENCODE_PRINT_LOGS": "1",  # Only its log says why it is waiting for the model.
                "OPENCODE_LOG_LEVEL": "ERROR",
            },
            install="npm install -g opencode-ai",
            sign_in="Sign in with `opencode auth login`.",
            caution="With no provider set up, opencode sends prompts to a free hosted model.",
        ),
        AgentSpec(
            "pi",
            ("pi-acp",),
            install="npm install -g pi-acp @earendil-works/pi-coding-agent",
            sign_in="Sign in with `pi`, or set a provider's API key and restart the follower.",
            caution="pi has no ask-first mode: it edits files and runs commands without asking.",
        ),
    )
}


def preset(name: str) -> AgentSpec:
    if name.lower() not in PRESETS:
        raise ConfigError(
            f'--agent takes one of {", ".join(PRESETS)}. For another ACP agent, use --acp "CMD".'
        )
    return PRESETS[name.lower()]
