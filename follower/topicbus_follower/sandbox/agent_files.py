"""Where each preset keeps its files, and which of them its sandbox gets.

Inside, an agent's folder is an empty one with these put in. So whatever else it writes there, such as new
settings or a plugin, is gone when it exits.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from topicbus_follower.runners.presets import program_of
from topicbus_follower.sandbox.machine import user_home
from topicbus_follower.sandbox.mounts import FOLDER, Access, Mount
from topicbus_shared.base.files import write_atomically

_MAX_CLAUDE_NAME_CHARS = 200  # Claude ends a longer name with a hash of its own.


class AgentFolder(NamedTuple):
    """One folder of an agent. Each list is of names in it, with spaces between."""

    programs: str
    default: str  # Under HOME.
    variable: str = ""  # It names another place: this folder, or one that has it as `below`.
    below: str = ""
    read: str = ""
    login: str = ""  # Files that it may rewrite, to renew a token.
    sessions: str = ""  # Folders that it shares with its runs outside, so that the desk can resume them.
    guarded: str = ""  # Folders among the sessions whose content is run.
    private: str = ""  # Folders that it keeps for this workspace alone.
    copied: str = ""  # Files that it must write, but that hold settings too.


_CLAUDE, _OPENCODE = "claude-agent-acp claude", "opencode"
_FOLDERS = (
    AgentFolder(
        _CLAUDE,
        ".claude",
        "CLAUDE_CONFIG_DIR",
        read="settings.json CLAUDE.md agents commands hooks output-styles plugins rules skills",
        login=".credentials.json",
        sessions="projects/{project}",
        private="file-history plans tasks todos",
    ),
    AgentFolder(_CLAUDE, "", "CLAUDE_CONFIG_DIR", copied=".claude.json"),
    AgentFolder(
        "codex-acp codex",
        ".codex",
        "CODEX_HOME",
        read="AGENTS.md hooks.json plugins prompts rules skills",
        login="auth.json",
        sessions="sessions thread-writer-locks",
        copied="config.toml",
    ),
    AgentFolder(
        "gemini",
        ".gemini",
        "GEMINI_CLI_HOME",
        ".gemini",
        read=".env GEMINI.md commands extensions policies skills trustedFolders.json installation_id",
        login="oauth_creds.json google_accounts.json",
        sessions="tmp",
        guarded="tmp/bin",
        copied="settings.json",
    ),
    AgentFolder(
        _OPENCODE,
        ".config/opencode",
        "XDG_CONFIG_HOME",
        "opencode",
        read="opencode.json opencode.jsonc AGENTS.md agent agents command commands plugin plugins skills",
    ),
    # Its login, and pi's, can name a command or further settings. Its database holds permissions.
    AgentFolder(
        _OPENCODE, ".local/share/opencode", "XDG_DATA_HOME", "opencode", private=".", read="auth.json"
    ),
    AgentFolder(
        "pi-acp pi",
        ".pi/agent",
        "PI_CODING_AGENT_DIR",
        read="AGENTS.md bin extensions models.json prompts skills",
        sessions="sessions",
        copied="auth.json settings.json",
    ),
    AgentFolder("pi-acp", ".pi/pi-acp", private="."),
)


def agent_mounts(
    command: Sequence[str], workspace: Path, env: Mapping[str, str], private: Path
) -> Iterator[Mount]:
    """Lists what the command's agent needs, and renews its copies. Any other program gets nothing."""
    project = re.sub("[^A-Za-z0-9]", "-", str(workspace))
    for folder in _folders_of(command):
        top, kept = _locate(folder, env), private / "agents" / folder.default.replace("/", "-")
        if folder.default and folder.private != ".":
            yield Mount(top, Access.EMPTY)
        yield from (Mount(top / name, Access.READ) for name in folder.read.split())
        yield from (Mount(top / name, Access.WRITE) for name in folder.login.split())
        for name in folder.sessions.split():
            name = name.format(project=project if len(project) <= _MAX_CLAUDE_NAME_CHARS else "")
            yield Mount(top / name, Access.WRITE, placeholder=FOLDER)
        yield from (Mount(top / name, Access.GUARD, placeholder=FOLDER) for name in folder.guarded.split())
        yield from (Mount(top / name, Access.WRITE, kept / name, FOLDER) for name in folder.private.split())
        for name in folder.copied.split():
            if os.path.isfile(top / name):
                kept.mkdir(parents=True, exist_ok=True)
                write_atomically(kept / name, (top / name).read_bytes())
                yield Mount(top / name, Access.WRITE, kept / name)


def agent_variables(command: Sequence[str], env: Mapping[str, str]) -> dict[str, str]:
    """Keeps Codex's index of its sessions among the caches, or it would read them all at each start."""
    is_codex = any(folder.default == ".codex" for folder in _folders_of(command))
    return {"CODEX_SQLITE_HOME": str(user_home(env) / ".cache" / "codex")} if is_codex else {}


def login_files(command: Sequence[str], env: Mapping[str, str]) -> list[Path]:
    return [_locate(folder, env) / name for folder in _folders_of(command) for name in folder.login.split()]


def all_agents_files(env: Mapping[str, str]) -> list[Path]:
    """Lists the places of every preset's logins and settings."""
    return [_locate(folder, env) / ("" if folder.default else folder.copied) for folder in _FOLDERS]


def _folders_of(command: Sequence[str]) -> list[AgentFolder]:
    return [folder for folder in _FOLDERS if program_of(command) in folder.programs.split()]


def _locate(folder: AgentFolder, env: Mapping[str, str]) -> Path:
    moved = env.get(folder.variable, "")
    return Path(moved, folder.below) if os.path.isabs(moved) else user_home(env) / folder.default
