"""The commands that act on waiting and parked work."""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from topicbus.cli.common import AsJson, home, new_id, tell
from topicbus_shared.base.errors import ConfigError, Rejected

if TYPE_CHECKING:
    from topicbus_leader.api import ParkedStatus

parked = typer.Typer(rich_markup_mode=None)

Ids = Annotated[list[int] | None, Argument(metavar="ID...", min=1, max=2**63 - 1, show_default=False)]
Everything = Annotated[bool, Option("--all", help="Everything that is parked.")]


def move(
    source: Annotated[str, Argument(metavar="FROM", help="A slot or a name.")],
    target: Annotated[str, Argument(metavar="TO", help="A slot or a name.")],
) -> None:
    """Hand one workspace's waiting prompts to another."""
    from topicbus_protocol.messages import HandOff
    from topicbus_shared.bus.requests import sendable_name

    late = f"The move is not done yet: {source} or the leader does not answer. It may still finish by itself."
    tell(HandOff(new_id(), sendable_name(source), sendable_name(target)), late=late)


@parked.callback(invoke_without_command=True)
def _parked(context: typer.Context, as_json: AsJson = False) -> None:
    """List, show, retry or drop work that was set aside."""
    if context.invoked_subcommand is None:
        list_parked(as_json)


@parked.command("list")
def list_parked(as_json: AsJson = False) -> None:
    """List what is parked, and why."""
    from topicbus.cli import status_output, terminal

    items = [summary for summary, _ in _work()]
    if as_json:
        terminal.print_json(items)
    else:
        status_output.print_parked(items)


@parked.command()
def show(parked_id: Annotated[int, Argument(metavar="ID")], as_json: AsJson = False) -> None:
    """Print one item whole."""
    from topicbus.cli import output

    for summary, text in _work():
        if summary.id == parked_id:
            output.print_parked_item(summary, text, as_json=as_json)
            return
    raise Rejected(f"Nothing is parked as {parked_id}. `topicbus parked` lists what is.")


@parked.command()
def retry(ids: Ids = None, everything: Everything = False) -> None:
    """Try items again. A prompt goes to the end of its queue."""
    _unpark(ids, everything, retry=True)


@parked.command()
def drop(ids: Ids = None, everything: Everything = False) -> None:
    """Forget items."""
    _unpark(ids, everything, retry=False)


def _work() -> "list[tuple[ParkedStatus, str]]":
    from topicbus_leader.api import list_parked

    return list_parked(home())


def _unpark(ids: list[int] | None, everything: bool, *, retry: bool) -> None:
    from topicbus_protocol.messages import ResolveParked

    if bool(ids) == everything:
        raise ConfigError("Give the ids that `topicbus parked` lists, or --all.")
    chosen = ids or [summary.id for summary, _ in _work()]
    tell(ResolveParked(tuple(chosen), retry))
