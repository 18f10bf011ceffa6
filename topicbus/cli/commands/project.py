"""`topicbus project …`"""

import os
from typing import Annotated

from typer import Argument, Option

from topicbus.cli.common import JsonFlag, command_group, directory_for_leader, home, send_admin_request
from topicbus_shared.base.errors import ConfigError

project = command_group(
    "List, create, update or delete projects.\n\n"
    "A project is a root directory and the workspaces that belong to it."
)
ProjectArgument = Annotated[str, Argument(metavar="NAME", help="A project's title, root directory or id.")]
TitleOption = Annotated[
    str | None, Option(metavar="TEXT", help="The project's title. Default: its root directory's name.")
]
AgentOption = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="The agent to run when `topicbus follow` is given none. An empty value unsets it.",
    ),
]
ModelOption = Annotated[
    str | None,
    Option(metavar="NAME", help="The model to use until /model chooses another. An empty value unsets it."),
]


def _send(verb: str, target: str, **fields: str | None) -> None:
    """Sends a request about a project. Paths are resolved here: the leader runs in another directory."""

    is_path = target == "." or os.sep in target
    send_admin_request("project", verb, _real_path(target) if is_path else target, **fields)


def _real_path(path: str) -> str:
    return os.path.realpath(os.path.expanduser(path))


@project.command("list")
def list_projects(as_json: JsonFlag = False) -> None:
    """List the projects."""
    from topicbus.cli.output import results, terminal
    from topicbus_leader import api

    projects = api.list_projects(home())
    terminal.print_json(projects) if as_json else results.print_projects(projects)


@project.command()
def create(
    root: Annotated[str, Argument(metavar="[DIR]", help="The project's root directory.")] = ".",
    title: TitleOption = None,
    agent: AgentOption = None,
    model: ModelOption = None,
) -> None:
    """Create a project.

    The first `topicbus follow` in a directory also creates one.
    """
    _send("create", directory_for_leader(_real_path(root)), title=title, agent=agent, model=model)


@project.command()
def update(
    name: ProjectArgument,
    title: TitleOption = None,
    root: Annotated[str | None, Option(metavar="DIR", help="A new root directory. No file is moved.")] = None,
    agent: AgentOption = None,
    model: ModelOption = None,
) -> None:
    """Change a project's title, root, agent or model."""
    if all(given is None for given in (title, root, agent, model)):
        raise ConfigError("Give --title, --root, --agent or --model.")
    _send("update", name, title=title, root=root and _real_path(root), agent=agent, model=model)


@project.command()
def delete(
    name: ProjectArgument,
    force: Annotated[bool, Option("--force", help="Delete its workspaces and their topics too.")] = False,
) -> None:
    """Delete a project, but none of its files."""
    _send("delete", name, force="" if force else None)
