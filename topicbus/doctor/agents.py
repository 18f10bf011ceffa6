"""Checks of each configured agent: that its program is there, and that an ACP agent opens a session."""

import asyncio
import contextlib
import os
import re
import secrets
import tempfile
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from topicbus.doctor.findings import Finding, failed, passed
from topicbus.follow import agent_spec, hide_token, is_installed, with_default_agent
from topicbus_follower.git.command import is_in_repository
from topicbus_follower.runners.presets import AgentSpec
from topicbus_follower.runners.process import parse_command
from topicbus_follower.workspace import locate
from topicbus_leader import api
from topicbus_shared.base.errors import Rejected, TopicbusError
from topicbus_shared.config.follow_options import FollowOptions
from topicbus_shared.config.home import Home
from topicbus_shared.config.settings import Settings
from topicbus_shared.process.markers import MARKER_VARIABLE, end_marked


def check_agents(home: Home, settings: Settings, named: Sequence[str]) -> Iterator[Finding]:
    hide_token(settings.token)
    try:
        defaults = [each.agent for each in api.list_projects(home) if each.agent and not each.machine]
    except TopicbusError:
        defaults = []  # The check of the stores has said why.
    wishes = [*settings.workspaces, *(FollowOptions(".", agent=agent) for agent in (*defaults, *named))]
    if not wishes:
        yield passed("agents", "none is configured; --agent NAME checks one")
    yield from _check_workspace_list(settings.workspaces)
    tried: set[tuple[str, ...]] = set()
    for wish in wishes:
        try:
            workspace = locate(Path(wish.path), wish.name)
            wish = with_default_agent(wish, home, workspace)
            if wish.handler is not None:
                yield _check_handler(wish.handler, workspace.path)
                continue
            spec = _resolve_spec(home, wish)
        except TopicbusError as error:
            yield failed("workspace", f"{wish.path} cannot be followed", str(error))
            continue
        if not is_installed(spec.command, workspace.path):
            fix = spec.install or "Install it, or fix PATH."
            yield failed("agent", f"{spec.command[0]} was not found from {wish.path}, or cannot be run", fix)
        elif spec.command not in tried:
            tried.add(spec.command)
            yield _check_program(spec, workspace.path, speaks_acp=wish.exec is None)


def _check_workspace_list(wishes: Sequence[FollowOptions]) -> Iterator[Finding]:
    seen = set()
    for wish in wishes:
        try:
            workspace = locate(Path(wish.path), wish.name)
        except TopicbusError:
            continue  # The check of its agent says why.
        if (identity := (workspace.id, wish.worktree)) in seen:
            yield failed("workspace", f"{wish.path} is listed twice", "Give one of them a `name`.")
        seen.add(identity)
        if wish.worktree is not None and not is_in_repository(workspace.path):
            yield failed("workspace", f"{wish.path} is not in a git repository", "Remove its `worktree`.")


def _resolve_spec(home: Home, wish: FollowOptions) -> AgentSpec:
    if wish.agent is not None:  # It may come from --agent, with no config directory to enter.
        return agent_spec(wish)
    with contextlib.chdir(home.config_file.parent):  # As under `up`.
        if wish.exec is not None:
            return AgentSpec("exec", tuple(parse_command(wish.exec, "exec")))
        return agent_spec(wish)


def _check_handler(reference: str, directory: Path) -> Finding:
    """It is not imported, since that would run it."""
    module, _, function = reference.partition(":")
    top = module.removesuffix(".py").partition(".")[0]
    spec = (PathFinder.find_spec(top, [str(directory)]) or find_spec(top)) if top and function else None
    if spec is not None:
        # A package's function may be anywhere in it, but a plain module must at least name it.
        is_plain = spec.origin is not None and spec.origin.endswith(f"{top}.py")
        if not is_plain or re.search(
            rf"\b{re.escape(function)}\b", Path(str(spec.origin)).read_text(errors="replace")
        ):
            return passed("agent", f"the module of {reference} is there")
    return failed(
        "agent",
        f"{reference} is not in {directory}",
        "Write handler as module:function, and put the module there.",
    )


def _check_program(spec: AgentSpec, directory: Path, *, speaks_acp: bool) -> Finding:
    program = spec.command[0]
    if not speaks_acp:
        return passed("agent", f"{program} is installed")
    from topicbus_follower.runners.acp import try_agent

    os.environ[MARKER_VARIABLE] = marker = secrets.token_hex(16)
    # A preset is tried elsewhere, so that the empty session does not show among the workspace's own.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        try:
            asyncio.run(try_agent(spec, Path(scratch) if spec.install else directory))
        except Rejected as refusal:
            cause, _, fix = str(refusal).partition("\n")
            return failed("agent", f"{program}: {cause}", fix.strip() or "Run it by hand to see why.")
        finally:
            end_marked(marker)
    return passed("agent", f"{program} opens a session")
