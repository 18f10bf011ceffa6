"""What this machine lets the chat run on it.

The rules:

1. The chat chooses a directory whose real path is inside `roots`, and an agent by its name. Every command
   comes from this machine's own config or flags.
2. A worktree that a follower with `allow_branch` made here may be anywhere, with the options that this
   follower saved for it. Another agent for it needs rule 1. For a race, that follower checks so itself
   (`topicbus_follower/races/beginning.py`).
3. An assignment is checked each time its follower is wanted, since links and `roots` can change.
"""

import os
from pathlib import Path

from msgspec import structs

from topicbus.projects import project_for
from topicbus.supervisor.children import Child
from topicbus_follower.runners.presets import available_agents
from topicbus_follower.workspace import main_checkout
from topicbus_protocol.messages import Assignment, Locate, Located
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.ids import workspace_id
from topicbus_shared.base.text import clip, encodable, excerpt
from topicbus_shared.config.follow_options import FollowOptions
from topicbus_shared.config.home import Home
from topicbus_shared.config.roots import is_inside_roots
from topicbus_shared.config.saved_options import saved_options
from topicbus_shared.config.settings import Settings

_MAX_REFUSAL_CHARS = 3000


def locate(home: Home, settings: Settings, request: Locate) -> Located:
    """Resolves a directory as the user wrote it. A relative one is looked for in each root."""
    try:
        path = _find_directory(home, settings, request.directory)
    except Rejected as refusal:
        return Located(request.id, clip(encodable(str(refusal)), _MAX_REFUSAL_CHARS))
    project = project_for(settings, Path(path))
    default_agent = (project.agent or "").lower() if project and project.has_runner else None
    return Located(request.id, "", path, tuple(available_agents(settings)), default_agent)


def child_for(home: Home, settings: Settings, assignment: Assignment) -> Child:
    """Says how to start an assignment's follower. Raises `Rejected` if this machine does not allow that."""
    path, agent = assignment.path, assignment.agent
    if "\0" in path or os.path.realpath(path) != path or not os.path.isdir(path):
        raise Rejected(f"{path} is gone, or has become a link. Put it back, or /delete this workspace.")
    saved = saved_options(home, workspace_id(path, assignment.name))
    branch = saved if saved and saved.worktree is not None else None
    if branch and branch.allow_branch and not agent:
        options = branch
    else:
        _require_inside_roots(home, settings, path, path)
        if agent and agent not in settings.agent_names:
            raise Rejected(f"This machine has no agent named {excerpt(agent)}. Choose another on the card.")
        own = configured_options(home, settings, assignment) or branch or _opened_options(settings, path)
        options = _with_agent(own, agent) if agent else own
    arguments = structs.replace(options, name=assignment.name, on_exit="keep").arguments(promote=False)
    return Child(
        assignment.name, (*arguments, f"--assigned={path}"), home.config_file.parent, is_assigned=True
    )


def configured_options(home: Home, settings: Settings, assignment: Assignment) -> FollowOptions | None:
    """Finds the `[[workspaces]]` table of an assigned workspace, as after its agent was changed."""
    saved = (
        saved_options(home, workspace_id(assignment.path, assignment.name)) if settings.workspaces else None
    )
    for options in settings.workspaces:
        path = os.path.realpath(options.path)
        if options.worktree is None:
            is_same = (path, options.name or os.path.basename(path)) == (assignment.path, assignment.name)
        else:
            is_same = saved is not None and (saved.path, saved.worktree) == (path, options.worktree)
        if is_same and options.name in (None, assignment.name):
            return options
    return None


def _find_directory(home: Home, settings: Settings, written: str) -> str:
    if "\0" in written:
        raise Rejected("A path cannot hold a NUL character.")
    expanded = os.path.expanduser(written)
    candidates = [os.path.realpath(os.path.join(root, expanded)) for root in settings.roots]
    # Only what is inside is looked at, so that a refusal does not tell which other directories exist.
    inside = [path for path in candidates if is_inside_roots(settings, path)]
    if not inside:
        _require_inside_roots(home, settings, candidates[0] if candidates else expanded, excerpt(written))
    if (path := next(filter(os.path.isdir, inside), None)) is None:
        raise Rejected(f"No repository or directory matches “{excerpt(written)}”. /open alone lists them.")
    if encodable(path) != path:
        raise Rejected(f"The path {path} is not UTF-8. Rename the directory.")
    return path


def _require_inside_roots(home: Home, settings: Settings, path: str, shown: str) -> None:
    if not settings.roots:
        raise Rejected(
            "`roots` is not set on that machine, so it opens nothing. Run `topicbus init` there, or put "
            f'roots = ["~/code"] in {home.config_file}. Then run `topicbus restart`.'
        )
    if not is_inside_roots(settings, path):
        raise Rejected(
            f"{shown} is outside `roots`, or leads out of them: {', '.join(settings.roots)}. To allow it, "
            f"add to them in {home.config_file} and run `topicbus restart`."
        )


def _opened_options(settings: Settings, path: str) -> FollowOptions:
    """Allows /branch unless the project forbids it, or a worktree beside the checkout would leave `roots`."""
    project, checkout = project_for(settings, Path(path)), main_checkout(Path(path))
    is_forbidden = project is not None and "allow_branch" in project.switched_off
    has_room = checkout is not None and is_inside_roots(settings, checkout.parent)
    return FollowOptions(path, allow_branch=has_room and not is_forbidden)


def _with_agent(options: FollowOptions, agent: str) -> FollowOptions:
    return FollowOptions(options.path, agent=agent, worktree=options.worktree).filled_from(options)
