"""`topicbus follow` and `topicbus.serve`: builds a follower's plan from its options, and runs it."""

import asyncio
import inspect
import logging
import os
import shlex
import threading
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from msgspec import structs

from topicbus.follow_choices import as_before, choose_options, keep_sandbox
from topicbus.join import join
from topicbus_follower.git import confinement, worktrees
from topicbus_follower.launch import TOPICBUS_COMMAND, Launch
from topicbus_follower.main import run_follower
from topicbus_follower.plan import FollowerPlan
from topicbus_follower.runners.acp_on_demand import OnDemandAcpRunner
from topicbus_follower.runners.base import Runner
from topicbus_follower.runners.exec import ExecRunner
from topicbus_follower.runners.handler import Handler, HandlerRunner, Turn, load_handler
from topicbus_follower.runners.presets import AgentSpec, find_agent
from topicbus_follower.runners.process import command_label, is_installed
from topicbus_follower.sandbox import Sandbox
from topicbus_follower.workspace import LocalWorkspace, checkout_root, locate_workspace
from topicbus_shared.base.crash import CRASH_VARIABLE
from topicbus_shared.base.errors import ConfigError
from topicbus_shared.base.ids import workspace_id
from topicbus_shared.base.naming import follow_command
from topicbus_shared.base.text import add_secrets
from topicbus_shared.config.follow_options import FollowOptions
from topicbus_shared.config.home import Home, own_home
from topicbus_shared.config.host_file import hide_store
from topicbus_shared.config.saved_options import saved_options
from topicbus_shared.config.settings import TOKEN_VARIABLES, Settings, load_settings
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

    Call it as the program's last step. Like `topicbus follow`, it installs signal handlers, and removes the
    bot's token from the environment. The handler returns the answer as Markdown, or None to send nothing.
    With `promote`, this process starts a leader whenever none is running.
    """
    if not inspect.iscoroutinefunction(handler):
        raise ConfigError("The handler must be defined with `async def`.")
    run_follow(FollowOptions(os.fspath(directory), name), promote=promote, function=handler)


def run_follow(
    options: FollowOptions,
    *,
    promote: bool,
    invitation: str | None = None,
    function: Handler | None = None,
    assigned: Path | None = None,
    again: bool = False,
) -> None:
    """Runs a follower until it is stopped. A `function` is the handler, in place of the options' runner.

    `assigned` is the workspace's directory, if a supervisor starts this follower for an assignment.
    """
    options.validate()
    home = own_home()
    settings = load_settings(home, os.environ)
    os.environ.pop(CRASH_VARIABLE, None)  # A crash point is for this process, not for those it starts.
    # If an agent started this follower, what it starts must not be ended together with that agent.
    os.environ.pop(MARKER_VARIABLE, None)
    trusted_env = dict(os.environ)  # With the token, for the leader and the followers that this one starts.
    hide_credentials(home, settings)  # Do this first: adding a worktree runs the repository's git hooks.
    workspace = origin = locate_workspace(Path(options.path), options.name)
    if again:
        options = as_before(options, home, origin)
        origin = locate_workspace(Path(options.path), options.name)
    own = options
    if function is None:
        own, options = choose_options(options, home, settings, origin)
    if assigned is not None:  # A worktree is served as it is, even if the agent has changed its branch.
        workspace = locate_workspace(assigned, options.name)
    elif options.worktree is not None:
        interim = confinement.sandbox_for_new_worktree(origin.path) if options.sandbox else None
        with confinement.confined_to(interim):
            workspace = _worktree(home, origin, options.worktree, options.name)
    if function is None and workspace != origin:
        own, options = keep_sandbox(own, options, saved_options(home, workspace.id))
    setup_logging(settings, workspace=workspace.name)
    sandbox = working_sandbox(home, settings, workspace, options)
    if invitation is not None:
        asyncio.run(join(home, invitation))
    promote = promote and not home.remote.exists()

    promotion = branching = branch_options = None
    if promote and settings.token:
        promotion = Launch((*TOPICBUS_COMMAND, "leader", "--promoted"), trusted_env)
    elif promote:
        log.info("With no bot token, this follower cannot start a leader. `topicbus init` sets one.")
    if options.allow_branch:
        branch_options = structs.replace(own.for_branch(), allow_branch=True)
        branching = Launch(TOPICBUS_COMMAND, trusted_env)
    runner = (
        HandlerRunner(function, getattr(function, "__name__", "handler"), workspace.path)
        if function
        else _make_runner(options, settings, origin.path, workspace.path, sandbox)
    )
    plan = FollowerPlan(
        workspace,
        runner,
        promotion,
        branching,
        options.worktree is not None,
        options.on_exit,
        assigned is not None,
        branch_options,
        agent=(options.agent or "").lower(),
        options=None if function else own,
        setup=_shell_command(options.setup),
        auto_allows=options.auto_allow,
        check=_shell_command(options.check),
        allows_run=options.allow_run,
        follow_command="" if function else follow_command(str(workspace.path), workspace.name, "--again"),
        sandbox=sandbox,
    )

    async def run() -> int:
        with confinement.confined_to(sandbox):
            status = await run_follower(home, settings, plan)
        if function is None:
            # Force the exit if a handler's thread lingers: it cannot be cancelled, and its turn is over.
            deadline = threading.Timer(_THREAD_GRACE_S, os._exit, [status])
            deadline.daemon = True
            deadline.start()
        return status

    if status := asyncio.run(run()):
        raise SystemExit(status)


def agent_spec(options: FollowOptions, settings: Settings) -> AgentSpec:
    """Describes the ACP agent of chosen or saved options. From here on, the process hides agents' secrets."""
    if options.acp is None:
        spec = find_agent(settings, options.agent or "")
    else:
        command = shlex.split(options.acp)
        spec = AgentSpec(command_label(command), tuple(command))
    for agent in settings.agents:  # All of them, since any agent can read the config.
        add_secrets(agent.secrets)
    return structs.replace(
        spec, starting_model=(options.model or "").strip(), starting_mode=(options.mode or "").strip()
    )


def working_sandbox(
    home: Home, settings: Settings, workspace: LocalWorkspace, options: FollowOptions
) -> Sandbox | None:
    """Makes and tries the sandbox, if the options ask for one. Raises `SandboxError` if that fails."""
    if not options.sandbox:
        return None
    from topicbus_follower.sandbox.workspace_rules import make_sandbox, try_out

    command = shlex.split(options.exec) if options.exec else agent_spec(options, settings).command
    sandbox = confinement.add_guards(make_sandbox(home, workspace, options, command))
    try_out(sandbox)
    return sandbox


def hide_credentials(home: Home, settings: Settings) -> None:
    """Removes every variable with the token or the database's password, so that no agent inherits it."""
    hide_store(home, settings.store)
    token = settings.token
    for variable, value in list(os.environ.items()):
        if variable in TOKEN_VARIABLES or (token and token in value):
            del os.environ[variable]


def _shell_command(text: str | None) -> str:
    return (text or "").replace("\u00a0", " ").strip()


def _worktree(home: Home, origin: LocalWorkspace, branch: str, given_name: str | None) -> LocalWorkspace:
    """Finds or makes the branch's worktree. One that was served before may be in the middle of a rebase."""

    subdirectory = origin.path.relative_to(checkout_root(origin.path))

    def served_directory(path: Path, name: str) -> Path | None:
        for directory in (
            path,
            path / subdirectory,
        ):  # A race's entrant works where its first workspace does.
            saved = saved_options(home, workspace_id(str(directory), (given_name or name).strip()))
            if saved is not None and saved.worktree == branch:
                return directory
        return None

    path, name = asyncio.run(worktrees.add(origin.path, branch, lambda *each: bool(served_directory(*each))))
    return locate_workspace(served_directory(path, name) or path, given_name or name)


def _make_runner(
    options: FollowOptions, settings: Settings, origin: Path, cwd: Path, sandbox: Sandbox | None
) -> Runner:
    """Builds the runner. `origin` is the directory that the user gave; `cwd` is that, or its worktree."""
    if options.handler is not None:
        os.chdir(cwd)
        return load_handler(options.handler, origin, cwd)
    if options.exec is not None:
        command = shlex.split(options.exec)
        _warn_if_missing(command, cwd)
        return ExecRunner(command, cwd, sandbox)
    spec = structs.replace(agent_spec(options, settings), sandbox=sandbox)
    _warn_if_missing(spec.command, cwd, spec.install, spec.env.get("PATH"))
    if spec.caution:
        log.warning("%s", spec.caution)
    return OnDemandAcpRunner(spec, cwd, (*TOPICBUS_COMMAND, "agent", "mcp"))


def _warn_if_missing(
    command: Sequence[str], cwd: Path, install: str = "", search_path: str | None = None
) -> None:
    if not is_installed(command, cwd, search_path):
        log.warning(
            "The program %s was not found; prompts fail until it is installed. %s", command[0], install
        )
