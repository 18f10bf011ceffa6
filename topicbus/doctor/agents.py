"""Checks of each configured agent: that its program is there, and that an ACP agent opens a session."""

import asyncio
import os
import re
import secrets
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from msgspec import structs

from topicbus.doctor.findings import Finding, failed, passed
from topicbus.doctor.gemini_trust import check_gemini_trust
from topicbus.doctor.versions import check_versions
from topicbus.follow import agent_spec, hide_credentials, working_sandbox
from topicbus.follow_choices import choose_options
from topicbus_follower.git.command import is_in_repository
from topicbus_follower.runners.presets import PRESETS, AgentSpec, available_agents
from topicbus_follower.runners.process import is_installed
from topicbus_follower.sandbox.project_settings import holding_placeholders
from topicbus_follower.workspace import locate_workspace
from topicbus_leader import api
from topicbus_shared.base.errors import Rejected, TopicbusError
from topicbus_shared.base.text import redact
from topicbus_shared.config.follow_options import FollowOptions
from topicbus_shared.config.home import Home
from topicbus_shared.config.settings import Settings
from topicbus_shared.process.markers import MARKER_VARIABLE, end_marked


def check_agents(home: Home, settings: Settings, named_agents: Sequence[str]) -> Iterator[Finding]:
    """Checks the agents that the config, a project or --agent names. With none, those that /open offers."""
    hide_credentials(home, settings)
    try:
        defaults = api.own_default_agents(home)
    except TopicbusError:
        defaults = []  # The store cannot be read, which `check_home` has reported.
    named = [FollowOptions(".", agent=agent) for agent in named_agents]
    defaults += [agent.name for agent in settings.agents]
    projects = [
        project for project in settings.projects if project.has_runner or not os.path.isdir(project.path)
    ]
    entries = [
        *settings.workspaces,
        *projects,
        *(FollowOptions(".", agent=agent) for agent in defaults),
        *named,
    ]
    if not entries and settings.roots:
        entries = [FollowOptions(".", agent=agent) for agent in available_agents(settings)]
        if not entries:
            fix = f"Install one. For Claude: {PRESETS['claude'].install}"
            yield failed("agents", "none is installed, so /open has none to start", fix)
    elif not entries:
        yield passed("agents", "none is configured; --agent NAME checks one")
    yield from _check_workspace_list(settings.workspaces)
    tried: set[str] = set()
    programs: set[str] = set()
    for options in entries:
        is_its_folder = options in (*settings.workspaces, *projects, *named)  # Others are only tried here.
        try:
            workspace = locate_workspace(Path(options.path), options.name)
            # `topicbus up` resolves relative paths from the config's directory.
            options = choose_options(options, home, settings, workspace, home.config_file.parent).effective
            if options.handler is not None:
                yield _check_handler(options.handler, workspace.path)
                continue
            sandbox = working_sandbox(home, settings, workspace, options) if is_its_folder else None
            spec = structs.replace(_resolve_spec(settings, options), sandbox=sandbox)
        except TopicbusError as error:
            yield failed("workspace", f"{options.path} cannot be followed", str(error))
            continue
        if options.exec is None:
            if (program := spec.command[0]) not in programs:
                programs.add(program)
                yield from check_versions(program, spec.env.get("PATH"))
            if is_its_folder and Path(program).name == "gemini":
                yield from check_gemini_trust(workspace.path, {**os.environ, **spec.env})
        if not is_installed(spec.command, workspace.path, spec.env.get("PATH")):
            fix = spec.install or "Install it, or fix PATH."
            yield failed(
                "agent", f"{spec.command[0]} was not found from {options.path}, or cannot be run", fix
            )
        elif sandbox is not None and options.exec is None:  # Its command may run the workspace's files.
            with holding_placeholders(workspace.path):
                yield _check_session(spec, workspace.path, is_preset=False)
        elif spec.identity not in tried:
            tried.add(spec.identity)
            if options.exec is not None:
                yield passed("agent", f"{spec.command[0]} is installed")
            else:
                yield _check_session(spec, workspace.path, is_preset=options.agent is not None)


def _check_workspace_list(entries: Sequence[FollowOptions]) -> Iterator[Finding]:
    seen = set()
    for options in entries:
        try:
            workspace = locate_workspace(Path(options.path), options.name)
        except TopicbusError:
            continue  # `check_agents` reports this when it comes to the workspace.
        if (identity := (workspace.id, options.worktree)) in seen:
            yield failed("workspace", f"{options.path} is listed twice", "Give one of them a `name`.")
        seen.add(identity)
        if options.worktree is not None and not is_in_repository(workspace.path):
            yield failed("workspace", f"{options.path} is not in a git repository", "Remove its `worktree`.")


def _resolve_spec(settings: Settings, options: FollowOptions) -> AgentSpec:
    if options.exec is not None:
        return AgentSpec("exec", tuple(shlex.split(options.exec)))
    return agent_spec(options, settings)


def _check_handler(reference: str, directory: Path) -> Finding:
    """Checks that a handler's module exists. It does not import the module, which would run its code."""
    module, _, function = reference.partition(":")
    top_module = module.removesuffix(".py").partition(".")[0]
    spec = (
        (PathFinder.find_spec(top_module, [str(directory)]) or find_spec(top_module))
        if top_module and function
        else None
    )
    if spec is not None:
        # A package may import the function from anywhere, but a single file must at least mention its name.
        is_single_file = spec.origin is not None and spec.origin.endswith(f"{top_module}.py")
        if not is_single_file or re.search(
            rf"\b{re.escape(function)}\b", Path(str(spec.origin)).read_text(errors="replace")
        ):
            return passed("agent", f"the module of {reference} exists")
    return failed(
        "agent",
        f"{reference} is not in {directory}",
        "Write handler as module:function, and put the module there.",
    )


def _check_session(spec: AgentSpec, directory: Path, *, is_preset: bool) -> Finding:
    """Starts an ACP agent and opens a session, without a prompt. Then ends whatever the agent started."""
    from topicbus_follower.runners.acp import try_agent

    program = f"{spec.name} ({spec.command[0]})" if spec.configured_identity else spec.command[0]
    if spec.sandbox is not None:  # Each sandbox is tried, so the lines must differ.
        program += f" in the sandbox of {directory}"
    os.environ[MARKER_VARIABLE] = marker = secrets.token_hex(16)
    # A preset runs in a scratch directory, to keep the empty session out of the workspace's /sessions.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        try:
            asyncio.run(try_agent(spec, Path(scratch) if is_preset else directory))
        except Rejected as error:
            # A configured command's arguments may hold a secret.
            command = "its command" if spec.configured_identity else f"`{shlex.join(spec.command)}`"
            fix = f"Correct that, or run {command} by hand to see more."
            return failed("agent", redact(f"{program}: {error}"), fix)
        finally:
            end_marked(marker)
    return passed("agent", f"{program} opens a session")
