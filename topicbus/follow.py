"""Wires up a follower: its workspace, its runner, its environment, and what it may start."""

import asyncio
import inspect
import logging
import os
import shlex
import shutil
import threading
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from topicbus.join import join
from topicbus_follower.git import worktrees
from topicbus_follower.launch import TOPICBUS_COMMAND, Launch
from topicbus_follower.main import run_follower
from topicbus_follower.plan import FollowerPlan
from topicbus_follower.runners.base import Runner
from topicbus_follower.runners.exec import ExecRunner
from topicbus_follower.runners.handler import Handler, HandlerRunner, Turn, load_handler
from topicbus_follower.runners.presets import AgentSpec, preset
from topicbus_follower.runners.process import label_of, parse_command
from topicbus_follower.workspace import LocalWorkspace, locate
from topicbus_shared.base.crash import CRASH_VARIABLE
from topicbus_shared.base.errors import ConfigError
from topicbus_shared.config.follow_options import ONE_RUNNER, FollowOptions
from topicbus_shared.config.home import Home, own_home
from topicbus_shared.config.settings import TOKEN_VARIABLES, load_settings
from topicbus_shared.process.logs import setup_logging
from topicbus_shared.process.markers import MARKER_VARIABLE

log = logging.getLogger(__name__)

_THREAD_GRACE_S = 0.5


def serve(
    handler: Callable[[Turn], Awaitable[str | None]],
    directory: str | os.PathLike[str] = ".",
    *,
    name: str | None = None,
    promote: bool = True,
) -> None:
    """Serves a directory as a workspace whose prompts go to `handler`, until Ctrl-C or SIGTERM.

    It is the whole program, like `topicbus follow`: it takes the signals, and removes the token from the
    environment. What the handler returns is the answer, as Markdown; None sends nothing.
    """
    if not inspect.iscoroutinefunction(handler):
        raise ConfigError("The handler must be defined with `async def`.")
    run_follow(FollowOptions(os.fspath(directory), name), promote=promote, function=handler)


def run_follow(
    wish: FollowOptions, *, promote: bool, invitation: str | None = None, function: Handler | None = None
) -> None:
    """Runs until it is stopped. A `function` takes the place of the wish's runner."""
    wish.check()
    home = own_home()
    settings = load_settings(home, os.environ)
    os.environ.pop(CRASH_VARIABLE, None)  # It is meant for this process alone.
    os.environ.pop(MARKER_VARIABLE, None)
    trusted_env = dict(os.environ)
    hide_token(settings.token)  # Before anything is run: making a worktree runs the repository's hooks.
    workspace = origin = locate(Path(wish.path), wish.name)
    if function is None:
        wish = with_default_agent(wish, home, origin)
    if wish.worktree is not None:
        path, name = asyncio.run(worktrees.add(origin.path, wish.worktree))
        workspace = locate(path, wish.name or name)
    setup_logging(settings, workspace=workspace.name)
    if invitation is not None:
        asyncio.run(join(home, invitation))
    promote = promote and not home.remote.exists()

    promotion = branching = None
    if promote and settings.token:
        promotion = Launch((*TOPICBUS_COMMAND, "leader", "--promoted"), trusted_env)
    elif promote:
        log.info("With no bot token, this follower cannot start a leader. `topicbus init` sets one.")
    if wish.allow_branch:
        sibling = FollowOptions(
            str(origin.path),
            None,
            wish.agent,
            _with_absolute_program(wish.acp),
            _with_absolute_program(wish.exec),
            wish.handler,
            allow_branch=True,
        )
        branching = Launch((*TOPICBUS_COMMAND, *sibling.arguments(promote=promote)), trusted_env)
    runner = (
        HandlerRunner(function, getattr(function, "__name__", "handler"))
        if function
        else _make_runner(wish, origin.path, workspace.path)
    )
    plan = FollowerPlan(workspace, runner, promotion, branching, wish.worktree is not None, wish.on_exit)

    async def run() -> None:
        await run_follower(home, settings, plan)
        if function is None:
            # A handler's thread cannot be cancelled, and must not work on after its turn was interrupted.
            deadline = threading.Timer(_THREAD_GRACE_S, os._exit, [0])
            deadline.daemon = True
            deadline.start()

    asyncio.run(run())


def with_default_agent(wish: FollowOptions, home: Home, workspace: LocalWorkspace) -> FollowOptions:
    """One that names no runner gets its project's default agent."""
    if wish.has_runner:
        return wish
    from topicbus_leader import api

    if agent := api.default_agent(home, workspace.id, str(workspace.path), str(workspace.project_root)):
        return wish.with_agent(agent)
    raise ConfigError(ONE_RUNNER)


def agent_spec(wish: FollowOptions) -> AgentSpec:
    if wish.acp is None:
        return preset(wish.agent or "")
    command = parse_command(wish.acp, "--acp")
    return AgentSpec(label_of(command), tuple(command))


def is_installed(command: Sequence[str], cwd: Path) -> bool:
    return bool(shutil.which(str(cwd / command[0]) if os.sep in command[0] else command[0]))


def hide_token(token: str) -> None:
    """From agents, handlers and whatever they start, under any name."""
    for variable, value in list(os.environ.items()):
        if variable in TOKEN_VARIABLES or (token and token in value):
            del os.environ[variable]


def _with_absolute_program(command: str | None) -> str | None:
    """The same program, from whichever directory it is started."""
    return command and shlex.join(parse_command(command, "--acp or --exec"))


def _make_runner(wish: FollowOptions, origin: Path, cwd: Path) -> Runner:
    if wish.handler is not None:
        os.chdir(cwd)
        return load_handler(wish.handler, origin)
    if wish.exec is not None:
        command = parse_command(wish.exec, "--exec")
        _warn_if_missing(command, cwd)
        return ExecRunner(command, cwd)
    spec = agent_spec(wish)
    _warn_if_missing(spec.command, cwd, spec.install)
    if spec.caution:
        log.warning("%s", spec.caution)
    from topicbus_follower.runners.acp import AcpRunner  # The SDK takes a second to import.

    return AcpRunner(spec, cwd, (*TOPICBUS_COMMAND, "agent", "mcp"))


def _warn_if_missing(command: Sequence[str], cwd: Path, install: str = "") -> None:
    if not is_installed(command, cwd):
        log.warning(
            "The program %s was not found; prompts fail until it is installed. %s", command[0], install
        )
