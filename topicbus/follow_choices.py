"""Completes a follower's options from its project, and from those that the workspace last had."""

import os
import shlex
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from topicbus.projects import project_for
from topicbus_follower.runners.presets import PRESETS, available_agents
from topicbus_follower.runners.process import parse_command
from topicbus_follower.workspace import LocalWorkspace
from topicbus_shared.base.errors import ConfigError
from topicbus_shared.config.follow_options import ONE_RUNNER, FollowOptions
from topicbus_shared.config.home import Home
from topicbus_shared.config.saved_options import saved_options
from topicbus_shared.config.settings import Settings
from topicbus_shared.journal.schema import journal_file


class ChosenOptions(NamedTuple):
    """Both have a runner and absolute paths."""

    own: FollowOptions  # Without the rest of what the project gives. These are saved.
    effective: FollowOptions


def as_before(given: FollowOptions, home: Home, workspace: LocalWorkspace) -> FollowOptions:
    """Takes what `given` leaves out from the options that the workspace last had, if it has any."""
    if given.worktree is not None:
        raise ConfigError("With --again, give the worktree's own directory, and leave out --worktree.")
    if (saved := saved_options(home, workspace.id)) is None:
        return given
    return structs.replace(
        given.filled_from(saved),
        path=saved.path,  # For a worktree, this is the directory that it was made from.
        name=saved.name,
        worktree=saved.worktree,
        on_exit=saved.on_exit if given.on_exit == "keep" else given.on_exit,
    )


def choose_options(
    given: FollowOptions, home: Home, settings: Settings, workspace: LocalWorkspace, start: Path = Path()
) -> ChosenOptions:
    """Fills in what `given` leaves out. A program's relative path in `given` starts at `start`.

    The runner is the first of: the given one, that of the config's project, the default agent of the
    leader's project, the one that the workspace last had, and for one that `workspace create` made, an
    installed agent.
    """
    own = _with_absolute_programs(structs.replace(given, path=str(workspace.path)), start)
    project = project_for(settings, workspace.path) or FollowOptions(own.path)
    project = _with_absolute_programs(project, home.config_file.parent)
    if not own.has_runner:
        if project.has_runner:
            own = structs.replace(own, **project.runner)
        elif agent := _default_agent(home, workspace):
            own = own.with_agent(agent)
        elif saved := saved_options(home, workspace.id):
            # Only --again brings `allow_run` back: taking it out of the config must switch it off.
            # Nor does an earlier --no-sandbox hold against the project.
            switched_off = saved.switched_off - {"sandbox"}
            saved = structs.replace(saved, auto_allow=False)  # As with `allow_run`.
            own = own.filled_from(structs.replace(saved, allow_run=False, switched_off=switched_off))
        elif _awaits_first_follower(home, workspace):
            own = own.with_agent(_first_installed_agent(settings))
        else:
            raise ConfigError(ONE_RUNNER)
    own.validate()
    chosen = keep_sandbox(own, own.filled_from(project), saved_options(home, workspace.id))
    is_decided = chosen.effective.sandbox or "sandbox" in chosen.effective.switched_off
    if (given.sandbox_read or given.sandbox_write) and not is_decided:
        raise ConfigError(
            "Paths are listed for a sandbox, but there is none. Add --sandbox, or sandbox = true."
        )
    if chosen.effective.auto_allow and not chosen.effective.sandbox:
        raise ConfigError(
            "auto_allow needs a sandbox, or the agent could do anything unasked. "
            "Give --sandbox (sandbox = true in the config), or --no-auto-allow."
        )
    return chosen


def keep_sandbox(own: FollowOptions, effective: FollowOptions, saved: FollowOptions | None) -> ChosenOptions:
    """Keeps a workspace's sandbox and its paths, however it is started, until it is switched off."""
    if saved and saved.sandbox and not own.sandbox and "sandbox" not in own.switched_off:
        read, write = own.sandbox_read or saved.sandbox_read, own.sandbox_write or saved.sandbox_write
        own = structs.replace(own, sandbox=True, sandbox_read=read, sandbox_write=write)
        effective = own.filled_from(effective)
    effective.require_confinable()
    return ChosenOptions(own, effective)


def _default_agent(home: Home, workspace: LocalWorkspace) -> str:
    from topicbus_leader import api

    return api.default_agent(home, workspace.id, str(workspace.path), str(workspace.project_root))


def _awaits_first_follower(home: Home, workspace: LocalWorkspace) -> bool:
    from topicbus_leader import api

    if home.remote.exists() or journal_file(home.workspace(workspace.id)).exists():
        return False
    return api.has_slot(home, workspace.id)


def _first_installed_agent(settings: Settings) -> str:
    if not (installed := available_agents(settings)):
        raise ConfigError(f"No agent is installed. For Claude: {PRESETS['claude'].install}\n{ONE_RUNNER}")
    return installed[0]


def _with_absolute_programs(options: FollowOptions, start: Path) -> FollowOptions:
    """Makes the runner's program absolute if it is under `start`, so that it also works from elsewhere.

    The sandbox's paths start there too.
    """
    for key in ("sandbox_read", "sandbox_write"):
        paths = (os.path.abspath(start / os.path.expanduser(path.strip())) for path in getattr(options, key))
        options = structs.replace(options, **{key: tuple(paths)})
    for key in ("acp", "exec"):
        if (line := getattr(options, key)) is not None:
            command = parse_command(line, f"--{key}", start)
            options = structs.replace(options, **{key: shlex.join(command)})
    return options
