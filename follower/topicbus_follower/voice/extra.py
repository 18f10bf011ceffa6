"""The `voice` extra: whether it is installed, and the command that adds it to this installation."""

import importlib
import importlib.util
import shlex
import sys
from pathlib import Path

# As in pyproject.toml. Asking an index for `topicbus[voice]` could install someone else's topicbus.
REQUIREMENTS = ("faster-whisper>=1.2,<2", "av<19", "socksio>=1,<2")


def is_installed() -> bool:
    """Looks without importing. It may have been installed since this process started."""
    importlib.invalidate_caches()
    return importlib.util.find_spec("faster_whisper") is not None


def install_command() -> str:
    """Gives a shell command that adds the extra, by the marks that each installer leaves."""
    prefix = Path(sys.prefix)
    if (prefix / "topicbus-image").exists():
        return "EXTRAS=voice docker compose up -d --build"
    if (prefix / "pipx_metadata.json").exists():
        installer = ["pipx", "inject", "--force", prefix.name]
    elif importlib.util.find_spec("pip") is not None:
        installer = [sys.executable, "-m", "pip", "install"]
    elif (prefix / "uv-receipt.toml").exists() or _is_made_by_uv(prefix):
        installer = ["uv", "pip", "install", "--python", sys.executable]
    else:
        installer = ["pip", "--python", sys.executable, "install"]
    return shlex.join([*installer, *REQUIREMENTS])


def _is_made_by_uv(prefix: Path) -> bool:
    try:
        return b"\nuv = " in (prefix / "pyvenv.cfg").read_bytes()
    except OSError:
        return False
