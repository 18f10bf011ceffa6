"""How to start each known ACP agent so that it asks before it changes things, and the config's own agents."""

import os
import shlex
import shutil
from collections.abc import Mapping, Sequence

from msgspec import Struct, field, structs

from topicbus_follower.sandbox import Sandbox
from topicbus_shared.base.errors import ConfigError
from topicbus_shared.config.settings import Settings

_PACKAGE_RUNNERS = ("npx", "bunx", "pnpx")
# A service has no shell to set a variable in.
_AND_RESTART = (
    "and restart the follower. Under `topicbus up`, put the key in service.env, beside the config, "
    "and run `topicbus restart`."
)


class AgentSpec(Struct, frozen=True):
    """How to start one ACP agent, and what to tell the user when that fails."""

    name: str
    command: tuple[str, ...]
    default_env: Mapping[str, str] = field(default_factory=dict)  # The user's own variables win.
    ask_mode: str | None = None  # The mode in which the agent asks before it changes things.
    install: str = ""  # The command that installs the agent.
    sign_in: str = f"Sign in with the agent's own command, or set its API key {_AND_RESTART}"
    caution: str = ""  # A warning for the topic's greeting.
    configured_env: Mapping[str, str] = field(default_factory=dict)  # It wins, and may hold secrets.
    configured_identity: str = ""
    starting_model: str = ""  # These two hold until the user or the agent chooses another.
    starting_mode: str = ""
    sandbox: Sandbox | None = None

    def __repr__(self) -> str:
        return f"AgentSpec({self.name!r}, ...)"

    @property
    def env(self) -> dict[str, str]:
        """The variables to set for the agent, on top of this process's."""
        defaults = {name: value for name, value in self.default_env.items() if name not in os.environ}
        return {**defaults, **self.configured_env}

    @property
    def identity(self) -> str:
        """What the journal knows this agent by, so that no other agent is given its session or its mode."""
        return self.configured_identity or shlex.join(self.command)


PRESETS = {
    spec.name: spec
    for spec in (
        AgentSpec(
            "claude",
            ("claude-agent-acp",),
            ask_mode="default",
            install="npm install -g @agentclientprotocol/claude-agent-acp",
            sign_in=f"Sign in with `claude`, or set ANTHROPIC_API_KEY {_AND_RESTART}",
        ),
        AgentSpec(
            "codex",
            ("codex-acp",),
            default_env={"INITIAL_AGENT_MODE": "read-only"},
            ask_mode="read-only",
            install="npm install -g @agentclientprotocol/codex-acp",
            sign_in=f"Sign in with `codex login`, or set OPENAI_API_KEY {_AND_RESTART} "
            "A new key replaces an earlier key or login only after `codex logout`.",
        ),
        AgentSpec(
            "gemini",
            ("gemini", "--acp"),
            # Else it relaunches itself as a child, whose exit would go unseen and leave a prompt hanging.
            default_env={"GEMINI_CLI_NO_RELAUNCH": "true"},
            ask_mode="default",
            install="npm install -g @google/gemini-cli",
            sign_in=f"Sign in with `gemini`, or set GEMINI_API_KEY {_AND_RESTART}",
        ),
        AgentSpec(
            "opencode",
            ("opencode", "acp"),
            default_env={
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
            sign_in=f"Sign in with `pi`, or set a provider's API key {_AND_RESTART}",
            caution="pi has no ask-first mode: it edits files and runs commands without asking.",
        ),
    )
}


def program_of(acp_command: Sequence[str]) -> str:
    """Names the program that a command starts on this machine.

    A wrapper such as `docker run` is not looked into: its sessions may be out of a terminal program's reach.
    """
    words = [word for word in acp_command if not word.startswith("-")] or [""]
    if os.path.basename(words[0]) in _PACKAGE_RUNNERS and words[1:]:
        words = words[1:]
    return os.path.basename(words[0]).partition("@")[0]


def preset(name: str) -> AgentSpec:
    if name.lower() not in PRESETS:
        raise ConfigError(
            f'--agent takes one of {", ".join(PRESETS)}. For another ACP agent, use --acp "CMD".'
        )
    return PRESETS[name.lower()]


def find_agent(settings: Settings, name: str) -> AgentSpec:
    """Looks up a preset or a configured agent. One that is both is the preset with the config's changes."""
    name = name.strip().lower()
    if name not in settings.agent_names:
        raise ConfigError(
            f"--agent takes one of {', '.join(settings.agent_names)}. "
            'For another ACP agent, use --acp "CMD", or add [agents.NAME] to the config.'
        )
    known = PRESETS.get(name)
    configured = next((agent for agent in settings.agents if agent.name == name), None)
    if configured is None:
        return PRESETS[name]
    # The identity goes by the name: a session outlives an edit of the command, and two accounts stay apart.
    identity = known.identity if known else f"[agents.{name}]"
    # Another name for a preset's program, as for a second account, must ask before it acts too.
    base = known or _preset_of_program(configured.command[0]) or AgentSpec(name, ())
    return structs.replace(
        base,
        name=name,
        command=configured.command or base.command,
        configured_env={
            variable: value
            for variable, value in configured.env.items()
            if not (settings.token and settings.token in value)
        },
        configured_identity=identity,
    )


def available_agents(settings: Settings) -> list[str]:
    """Names the agents whose programs are installed: the presets first, then the config's."""
    specs = (find_agent(settings, name) for name in settings.agent_names)
    return [spec.name for spec in specs if shutil.which(spec.command[0], path=spec.env.get("PATH"))]


def _preset_of_program(program: str) -> AgentSpec | None:
    return next((spec for spec in PRESETS.values() if spec.command[0] == os.path.basename(program)), None)
