"""`topicbus project …`"""

import os
from typing import Annotated

from typer import Argument, Option

from topicbus.cli.common import AsJson, group, home, order
from topicbus_shared.base.errors import ConfigError

project = group("List, create, update or delete projects.")
Name = Annotated[str, Argument(metavar="NAME", help="A project's title, root or id.")]
Title = Annotated[str | None, Option(metavar="TEXT", help="By default, its root's name.")]
Agent = Annotated[
    str | None, Option(metavar="NAME", help="For a `follow` that names no runner. Empty unsets.")
]
Model = Annotated[str | None, Option(metavar="NAME", help="Wherever /model has chosen none. Empty unsets.")]


def _order(verb: str, target: str, **fields: str | None) -> None:

    is_path = target == "." or os.sep in target
    order("project", verb, _real(target) if is_path else target, **fields)


def _real(path: str) -> str:
    return os.path.realpath(os.path.expanduser(path))


@project.command("list")
def list_projects(as_json: AsJson = False) -> None:
    """List the projects."""
    from topicbus.cli import output, terminal
    from topicbus_leader import api

    found = api.list_projects(home())
    terminal.print_json(found) if as_json else output.print_projects(found)


@project.command()
def create(
    root: Annotated[str, Argument(metavar="[DIR]")] = ".",
    title: Title = None,
    agent: Agent = None,
    model: Model = None,
) -> None:
    """Create a project. A first `follow` does so too."""
    _order("create", _real(root), title=title, agent=agent, model=model)


@project.command()
def update(
    name: Name,
    title: Title = None,
    root: Annotated[str | None, Option(metavar="DIR", help="No file is moved.")] = None,
    agent: Agent = None,
    model: Model = None,
) -> None:
    """Change its title, its root or its defaults."""
    if all(given is None for given in (title, root, agent, model)):
        raise ConfigError("Give --title, --root, --agent or --model.")
    _order("update", name, title=title, root=root and _real(root), agent=agent, model=model)


@project.command()
def delete(
    name: Name,
    force: Annotated[bool, Option("--force", help="Delete its workspaces and their topics too.")] = False,
) -> None:
    """Delete a project. Its files stay."""
    _order("delete", name, force="" if force else None)
