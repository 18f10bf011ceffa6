"""The directories in which this machine lets the chat start any of its agents."""

import os
from pathlib import Path

from topicbus_shared.config.settings import Settings


def real_roots(settings: Settings) -> tuple[str, ...]:
    return tuple(dict.fromkeys(os.path.realpath(root) for root in settings.roots))


def is_inside_roots(settings: Settings, real_path: str | Path) -> bool:
    return any(Path(real_path).is_relative_to(root) for root in real_roots(settings))
