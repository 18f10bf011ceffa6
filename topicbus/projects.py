"""Which of the config's `[[projects]]` applies to a directory."""

import os
from pathlib import Path

from topicbus_follower.git.layout import find_checkout
from topicbus_follower.workspace import main_checkout
from topicbus_shared.config.follow_options import FollowOptions
from topicbus_shared.config.settings import Settings


def project_for(settings: Settings, directory: Path) -> FollowOptions | None:
    """Finds the nearest project at or above `directory`, or above its twin in the main checkout."""
    if not settings.projects:
        return None
    directory = Path(os.path.realpath(directory))
    matches = [
        (len(place.relative_to(root).parts), project)
        for place in (directory, _in_main_checkout(directory))
        for project in settings.projects
        if place.is_relative_to(root := os.path.realpath(project.path))
    ]
    return min(matches, key=lambda match: match[0])[1] if matches else None


def _in_main_checkout(directory: Path) -> Path:
    """Maps a directory of a linked worktree to the same one of the main checkout. Others stay as they are."""
    top = find_checkout(directory)
    if top is None or os.path.isdir(top / ".git") or (main := main_checkout(top)) is None:
        return directory
    return main / directory.relative_to(top)
