"""The check before a restart: the new build tries its own code and the config, and changes nothing."""

import importlib
import traceback
from pathlib import Path

from topicbus.supervisor import handover
from topicbus_shared.base.errors import ConfigError, TopicbusError
from topicbus_shared.config.follow_options import FollowOptions
from topicbus_shared.config.home import Home
from topicbus_shared.config.host_file import require_one_store
from topicbus_shared.config.settings import Settings

# What the supervisor, the commands and a follower import as they start. The last takes a second.
_MODULES = (
    "topicbus.supervisor.main",
    "topicbus.cli.commands.leader",
    "topicbus.cli.commands.follow",
    "topicbus.follow",
    "topicbus_follower.runners.acp",
)


def check_restart(home: Home, handed_over: bytes) -> None:
    """Raises `TopicbusError` if this build could not take over from the supervisor that runs it."""
    try:
        _check(home, handed_over)
    except TopicbusError:
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = "" if isinstance(error, SyntaxError) else f" ({frame.filename}, line {frame.lineno})"
        raise TopicbusError(
            f"The installed code cannot start: {type(error).__name__}: {error}{place}. "
            "Install topicbus again."
        ) from None


def _check(home: Home, handed_over: bytes) -> None:
    from topicbus.supervisor.configured import read_settings

    served = {follower.arguments for follower in handover.decode(handed_over).followers}
    settings = read_settings(home)
    for number, options in enumerate(settings.workspaces, 1):
        # One that has not changed may be failing already, as on a disk that is unplugged. `up` retries it.
        if tuple(options.arguments(promote=False)) not in served:
            try:
                _check_workspace(home, settings, options)
            except ConfigError as error:
                raise ConfigError(f"[[workspaces]] number {number} of {home.config_file}: {error}") from None
    if not home.remote.exists():
        from topicbus_leader.api import read_status, run_leader  # noqa: F401

        require_one_store(home, settings.store)
        read_status(home)  # It refuses a store that is too new, and tries any migration on a copy.
    for module in _MODULES:
        importlib.import_module(module)


def _check_workspace(home: Home, settings: Settings, options: FollowOptions) -> None:
    """Raises what its follower would, short of running anything."""
    from topicbus.follow_choices import choose_options
    from topicbus_follower.workspace import locate_workspace

    workspace = locate_workspace(Path(options.path), options.name)
    choose_options(options, home, settings, workspace, home.config_file.parent)
