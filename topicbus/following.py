"""Wires up a follower: its runner, its environment, and how it may start a leader."""

import asyncio
import logging
import os
import shutil
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from topicbus_follower.promotion import LeaderLaunch
from topicbus_follower.runners.base import Runner
from topicbus_follower.runners.exec import ExecRunner
from topicbus_follower.runners.handler import load_handler
from topicbus_follower.runners.presets import PRESETS, AgentSpec, preset
from topicbus_follower.runners.process import label_of, parse_command
from topicbus_follower.service import Plan, run_follower
from topicbus_follower.workspace import locate
from topicbus_shared.config import TOKEN_VARIABLES, load_settings
from topicbus_shared.crash import CRASH_VARIABLE
from topicbus_shared.errors import ConfigError
from topicbus_shared.logs import setup_logging
from topicbus_shared.markers import MARKER_VARIABLE
from topicbus_shared.paths import find_home

log = logging.getLogger(__name__)

# -P keeps the working directory, which may be anyone's repository, off the import path.
TOPICBUS = (sys.executable, "-P", "-m", "topicbus")
_THREADS_S = 0.5


class RunnerChoice(NamedTuple):
    agent: str | None
    acp: str | None
    exec: str | None
    handler: str | None


def follow(directory: Path, name: str | None, choice: RunnerChoice, *, promote: bool, on_exit: str) -> None:
    if sum(given is not None for given in choice) != 1:
        raise ConfigError(
            f'Give exactly one of --agent {"|".join(PRESETS)}, --acp "CMD", --exec "CMD" '
            "or --handler module:function."
        )
    if on_exit not in ("keep", "close", "delete"):
        raise ConfigError("--on-exit takes keep, close or delete.")
    home = find_home(os.environ)
    settings = load_settings(home, os.environ)
    workspace = locate(directory, name)
    setup_logging(settings)

    os.environ.pop(CRASH_VARIABLE, None)  # It is meant for this process alone.
    os.environ.pop(MARKER_VARIABLE, None)
    if root := os.environ.get("TOPICBUS_HOME"):  # Children start in other directories.
        os.environ["TOPICBUS_HOME"] = str(Path(root).expanduser().resolve())
    launch = None
    if promote and settings.token:
        launch = LeaderLaunch((*TOPICBUS, "leader", "--promoted"), dict(os.environ))
    elif promote:
        log.info("No bot token is set here, so this follower cannot start a leader")
    _hide_token(settings.token)
    plan = Plan(workspace, _runner(choice, workspace.path), launch, on_exit)

    async def serve() -> None:
        await run_follower(home, settings, plan)
        # A handler's thread cannot be cancelled, and must not work on after its turn was called interrupted.
        deadline = threading.Timer(_THREADS_S, os._exit, [0])
        deadline.daemon = True
        deadline.start()

    asyncio.run(serve())


def _hide_token(token: str) -> None:
    """From agents, handlers and whatever they start, under any name."""
    for variable, value in list(os.environ.items()):
        if variable in TOKEN_VARIABLES or (token and token in value):
            del os.environ[variable]


def _runner(choice: RunnerChoice, cwd: Path) -> Runner:
    if choice.handler is not None:
        return load_handler(choice.handler, cwd)
    if choice.exec is not None:
        command = parse_command(choice.exec, "--exec")
        _warn_if_missing(command, cwd)
        return ExecRunner(command, cwd)
    if choice.acp is not None:
        command = parse_command(choice.acp, "--acp")
        spec = AgentSpec(label_of(command), tuple(command))
    else:
        spec = preset(choice.agent or "")
    _warn_if_missing(spec.command, cwd, spec.install)
    if spec.caution:
        log.warning("%s", spec.caution)

    from topicbus_follower.runners.acp import AcpRunner  # The SDK takes a second to import.

    return AcpRunner(spec, cwd, (*TOPICBUS, "agent", "mcp"))


def _warn_if_missing(command: Sequence[str], cwd: Path, install: str = "") -> None:
    if not shutil.which(command[0]) and not (cwd / command[0]).is_file():
        log.warning(
            "The program %s was not found; prompts fail until it is installed. %s", command[0], install
        )
