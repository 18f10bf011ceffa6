"""`topicbus project …`"""

import os
from typing import Annotated

from typer import Argument, Option

from topicbus.cli.common import JsonFlag, command_group, home, send_admin_request
from topicbus_shared.base.errors import ConfigError

project = command_group("List, create, update or delete projects.")
ProjectArgument = Annotated[str, Argument(metavar="NAME", help="A project's title, root or id.")]
TitleOption = Annotated[str | None, Option(metavar="TEXT", help="By default, its root's name.")]
AgentOption = Annotated[
    str | None, Option(metavar="NAME", help="For a `follow` that names no runner. Empty unsets.")
]
ModelOption = Annotated[
    str | None, Option(metavar="NAME", help="Wherever /model has chosen none. Empty unsets.")
]


def _send(verb: str, target: str, **fields: str | None) -> None:

    is_path = target == "." or os.sep in target
    send_admin_request("project", verb, _real_path(target) if is_path else target, **fields)


def _real_path(path: str) -> str:
    return os.path.realpath(os.path.expanduser(path))


@project.command("list")
def list_projects(as_json: JsonFlag = False) -> None:
    """List the projects."""
    from topicbus.cli.output import results, terminal
    from topicbus_leader import api

    found = api.list_projects(home())
    terminal.print_json(found) if as_json else results.print_projects(found)


@project.command()
def create(
    root: Annotated[str, Argument(metavar="[DIR]")] = ".",
    title: TitleOption = None,
    agent: AgentOption = None,
    model: ModelOption = None,
) -> None:
    """Create a project. A first `follow` does so too."""
    _send("create", _real_path(root), title=title, agent=agent, model=model)


@project.command()
def update(
    name: ProjectArgument,
    title: TitleOption = None,
    root: Annotated[str | None, Option(metavar="DIR", help="No file is moved.")] = None,
    agent: AgentOption = None,
    model: ModelOption = None,
) -> None:
    """Change its title, its root or its defaults."""
    if all(given is None for given in (title, root, agent, model)):
        raise ConfigError("Give --title, --root, --agent or --model.")
    _send("update", name, title=title, root=root and _real_path(root), agent=agent, model=model)


@project.command()
def delete(
    name: ProjectArgument,
    force: Annotated[bool, Option("--force", help="Delete its workspaces and their topics too.")] = False,
) -> None:
    """Delete a project. Its files stay."""
    _send("delete", name, force="" if force else None)
