"""Says when Gemini does not trust a folder. Gemini does not tell its client, so this reads its files."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from topicbus.doctor.findings import Finding, passed


def check_gemini_trust(folder: Path, env: Mapping[str, str]) -> Iterator[Finding]:
    if _is_untrusted(folder.resolve(), env):
        yield passed(  # Trust is the user's choice, so its lack is no failure.
            "folder trust",
            f"Gemini does not trust {folder}, so there it has no topicbus tools and refuses autoEdit. "
            "To trust it, run `gemini` there",
        )


def _is_untrusted(folder: Path, env: Mapping[str, str]) -> bool:
    """Follows Gemini's rules. Returns False if a file cannot be read as plain JSON, as with comments."""
    choice = env.get("GEMINI_CLI_TRUST_WORKSPACE")
    if choice == "false" or env.get("GEMINI_RESTRICTED_MODE") == "true":
        return True
    if choice == "true":
        return False
    home = Path(env.get("GEMINI_CLI_HOME") or env.get("HOME") or Path.home()) / ".gemini"
    try:
        match _read(home / "settings.json"):
            case {"security": {"folderTrust": {"enabled": False}}}:
                return False
            case _:
                rules = _read(
                    Path(env.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH") or home / "trustedFolders.json")
                )
    except (OSError, ValueError):
        return False
    for path in sorted(rules, key=len, reverse=True):  # The longest rule that covers the folder wins.
        root = Path(path).parent if rules[path] == "TRUST_PARENT" else Path(path)
        if folder.is_relative_to(os.path.realpath(root)):
            return rules[path] not in ("TRUST_FOLDER", "TRUST_PARENT")
    return True


def _read(file: Path) -> dict[str, Any]:
    content = json.loads(file.read_bytes()) if file.exists() else {}
    if not isinstance(content, dict):
        raise ValueError(f"{file} holds no object")
    return content
