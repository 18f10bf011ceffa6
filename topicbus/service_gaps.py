"""What this shell has and a service would lack, with what to do about it. No value is ever shown."""

import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from topicbus.doctor.versions import check_versions, is_node_script
from topicbus_follower.runners.presets import find_agent
from topicbus_shared.base.errors import ConfigError
from topicbus_shared.config.home import Home
from topicbus_shared.config.settings import (
    TOKEN_VARIABLES,
    Settings,
    load_settings,
    load_store_setting,
    variable_name,
)
from topicbus_shared.config.store_url import PASSWORD_VARIABLE, passwords_in

# A variable is of the first kind that it matches. Patterns, since agents add variables in most releases.
_KINDS = (
    ("proxies and certificates", r"(?i:(https?|all|no)_proxy)|NODE_EXTRA_CA_CERTS|NODE_USE_\w+|SSL_CERT_\w+"),
    ("cloud providers", r"(AWS|AZURE|GCLOUD|CLOUDSDK|VERTEX|CLOUDFLARE|GOOGLE_(CLOUD|APPLICATION))_\w+"),
    (
        "cloud providers",
        r"CLOUD_ML_REGION|CLAUDE_CODE_USE_\w+|GOOGLE_GENAI_\w+|ANTHROPIC_(VERTEX|BEDROCK)_\w+",
    ),
    ("keys", r"\w+_(API_KEY|API_TOKEN|AUTH_TOKEN|OAUTH_TOKEN)|(\w+_)?(GH|GITHUB|GITLAB|HF)_TOKEN"),
    ("base URLs", r"\w+_(BASE_URL|API_BASE)|OLLAMA_HOST|HF_ENDPOINT"),
    (
        "config directories",
        r"(CLAUDE|CODEX|GEMINI|OPENCODE|PI|HF|GH)_(\w+_)?(HOME|DIR)|XDG_(DATA|CACHE)_HOME",
    ),
    ("agents' settings", r"(ANTHROPIC|CLAUDE|OPENAI|CODEX|GEMINI|OPENCODE|PI|HF_HUB)_\w+"),
    ("agents' settings", r"MAX_THINKING_TOKENS|MCP_\w*TIMEOUT|DISABLE_(TELEMETRY|AUTOUPDATER|\w*COMPACT)"),
    ("agents' settings", r"MODEL_PROVIDER|INITIAL_AGENT_MODE|NODE_OPTIONS|GIT_SSH_COMMAND"),
)
# An editor or a running agent sets these, for this terminal alone.
_OF_THIS_TERMINAL = (
    r"CLAUDE_CODE_(SSE_PORT|ENTRYPOINT|SESSION_ID)|GEMINI_CLI_IDE_\w+|CODEX_(SANDBOX|THREAD)\w*"
)
# AWS accepts a session's key only with its token, which lasts for hours.
_AWS_SESSION = (
    "AWS_SESSION_TOKEN",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_CREDENTIAL_EXPIRATION",
)


def describe_variables(
    shell: Mapping[str, str], service: Mapping[str, str], install: str, env_file: Path
) -> Iterator[str]:
    """Yields a paragraph for each remedy. `install` is the command that installs this service."""
    lacking = sorted(name for name, value in shell.items() if value and name not in service)
    expiring = [name for name in lacking if name in _AWS_SESSION and "AWS_SESSION_TOKEN" in lacking]
    by_kind: dict[str, list[str]] = {}
    for name in lacking:
        if name not in expiring and (kind := _kind_of(name)):
            by_kind.setdefault(kind, []).append(name)
    if by_kind:
        listed = "".join(f"\n  {kind}: {', '.join(names)}" for kind, names in sorted(by_kind.items()))
        flags = "".join(f" --copy {shlex.quote(name)}" for names in by_kind.values() for name in names)
        yield (
            f"The service will lack these variables of this shell:{listed}\n"
            f"To copy them into {env_file}, which only you can read, run this with those that agents need:\n"
            f"  {install}{flags}"
        )
    if expiring:
        yield (
            f"The service will lack {', '.join(expiring)}, and a copy would expire. "
            f"Use a profile that renews itself, export AWS_PROFILE, and run: {install} --copy AWS_PROFILE"
        )
    if (agent := shell.get("SSH_AUTH_SOCK")) and not _has_ssh_agent(agent, service):
        yield (
            "The service will lack this shell's ssh agent (SSH_AUTH_SOCK), so git may fail to fetch or push. "
            + (
                "That agent's socket ends with this login. Give the service a key of its own in "
                "~/.ssh/config, or use an agent with a fixed socket and name that as IdentityAgent there."
                if _is_temporary(agent)
                else f"To share it, run: {install} --copy SSH_AUTH_SOCK"
            )
        )


def describe_settings(home: Home, shell: Mapping[str, str], service: Mapping[str, str]) -> Iterator[str]:
    """Names the variables that give this shell other settings than the config does."""
    in_config = load_settings(home, {})
    keys = {variable_name(key): key for key in Settings.__struct_fields__} | {TOKEN_VARIABLES[0]: "token"}
    store = load_store_setting(home, shell)
    if store and not passwords_in(store) and PASSWORD_VARIABLE in shell.keys() - service.keys():
        yield f"The service will lack {PASSWORD_VARIABLE}. Put the password in `store`, or in ~/.pgpass."
    for name, key in sorted(keys.items()):
        if name in shell and name not in service:
            try:
                value = getattr(load_settings(home, {name: shell[name]}), key)
            except ConfigError:
                continue  # It works in this shell no more than it would in the service.
            if value != getattr(in_config, key):
                yield f"The service will lack {name}. To keep it, set `{key}` in {home.config_file}."


def describe_programs(settings: Settings, path: str, install: str) -> Iterator[str]:
    """Checks that `path`, which is the service's PATH, finds the agents, and the Node that they need."""
    again = f"then run `{install}` in a shell that finds it"
    # The service starts in another directory, so a relative entry finds nothing of what it finds here.
    path = os.pathsep.join(filter(os.path.isabs, path.split(os.pathsep)))
    specs = [find_agent(settings, name) for name in settings.agent_names]
    # An agent with a PATH of its own, or with a relative program, does not depend on the service's PATH.
    specs = [spec for spec in specs if "PATH" not in spec.env and not _is_relative(spec.command[0])]
    found = {spec.name: shutil.which(spec.command[0], path=path) for spec in specs}
    wanted = {
        options.agent.lower() for options in (*settings.workspaces, *settings.projects) if options.agent
    }
    wanted |= {agent.name for agent in settings.agents}
    for spec in specs:
        if spec.name in wanted and not found[spec.name]:
            install_agent = f"Run `{spec.install}`" if spec.install else "Install it"
            yield f"The service's PATH does not find {spec.command[0]}. {install_agent}, {again}."
    if not any(found.values()) and not wanted and not settings.workspaces:
        yield f"The service's PATH finds none of the agents {', '.join(found)}. Install one, {again}."
    programs = sorted({program for program in found.values() if program})
    scripts = [Path(program).name for program in programs if is_node_script(Path(program))]
    if scripts and not shutil.which("node", path=path):
        yield f"The service's PATH does not find node, for {', '.join(scripts)}. Install Node, {again}."
    for program in programs:
        for finding in check_versions(program, path):
            yield f"{finding.text}. {finding.fix}"


def _is_relative(program: str) -> bool:
    return os.sep in program and not os.path.isabs(program)


def _kind_of(name: str) -> str | None:
    if name.startswith("TOPICBUS_") or re.fullmatch(_OF_THIS_TERMINAL, name):
        return None
    return next((kind for kind, pattern in _KINDS if re.fullmatch(pattern, name)), None)


def _has_ssh_agent(socket: str, service: Mapping[str, str]) -> bool:
    # macOS gives its own agent to every job of the login, and a service's own setting may be a link.
    own = service.get("SSH_AUTH_SOCK")
    return "/com.apple.launchd." in socket or bool(own and os.path.realpath(own) == os.path.realpath(socket))


def _is_temporary(socket: str) -> bool:
    """Recognises the sockets of a plain `ssh-agent` and of a forwarded agent, which have random names."""
    return socket.startswith(("/tmp/", tempfile.gettempdir() + "/")) or "/.ssh/agent/s." in socket
