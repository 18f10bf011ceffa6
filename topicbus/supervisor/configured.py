"""What the config asks of the supervisor."""

import os

from topicbus.supervisor.children import Child
from topicbus_shared.base.errors import ConfigError
from topicbus_shared.base.ids import workspace_id
from topicbus_shared.base.naming import workspace_name
from topicbus_shared.config.home import Home
from topicbus_shared.config.settings import Settings, load_settings, require_token


def read_settings(home: Home) -> Settings:
    """Reads the settings. Raises `ConfigError` if `up` cannot run with them."""
    settings = load_settings(home, os.environ)
    if not home.remote.exists():
        require_token(settings)
    elif not settings.workspaces and not settings.roots:
        raise ConfigError(
            f"There is nothing to run. Set `roots` or list [[workspaces]] in {home.config_file}."
        )
    return settings


def configured_children(home: Home, settings: Settings) -> dict[str, Child]:
    """Lists them by workspace id. A `worktree` has no id until it is made, so it gets a stand-in."""
    children = {}
    for options in settings.workspaces:
        path = os.path.realpath(options.path)
        try:
            name = workspace_name(path, options.name)
        except ValueError:  # Its follower says what is wrong.
            name = options.name or path
        key = workspace_id(path, name)
        if options.worktree is not None:
            key, name = f"{key}-{workspace_id(path, options.worktree)}", options.name or options.worktree
        # Relative paths in the config start in its directory.
        children[key] = Child(name, tuple(options.arguments(promote=False)), home.config_file.parent)
    return children
