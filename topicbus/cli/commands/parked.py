"""`topicbus parked …`"""

from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from topicbus.cli.common import JsonFlag, home, send_and_print
from topicbus_shared.base.errors import ConfigError, Rejected

if TYPE_CHECKING:
    from topicbus_leader.api import ParkedStatus

parked = typer.Typer(rich_markup_mode=None)

IdsArgument = Annotated[
    list[int] | None,
    Argument(metavar="ID...", min=1, max=2**63 - 1, show_default=False, help="Ids from `topicbus parked`."),
]
AllFlag = Annotated[bool, Option("--all", help="Apply to every parked item.")]


@parked.callback(invoke_without_command=True)
def _list_by_default(context: typer.Context, as_json: JsonFlag = False) -> None:
    """List, show, retry or drop work that was set aside.

    Work is parked when topicbus cannot safely go on with it: a prompt that may have run already, or a message
    that Telegram refused. Without a command, this lists the parked items.
    """
    if context.invoked_subcommand is None:
        list_parked(as_json)


@parked.command("list")
def list_parked(as_json: JsonFlag = False) -> None:
    """List what is parked, and why."""
    from topicbus.cli.output import status_report, terminal

    items = [summary for summary, _ in _read_parked()]
    if as_json:
        terminal.print_json(items)
    else:
        status_report.print_parked(items)


@parked.command()
def show(
    parked_id: Annotated[int, Argument(metavar="ID", help="An id from `topicbus parked`.")],
    as_json: JsonFlag = False,
) -> None:
    """Print a parked item's full text."""
    from topicbus.cli.output import results

    for summary, text in _read_parked(with_text=parked_id):
        if summary.id == parked_id:
            results.print_parked_item(summary, text, as_json=as_json)
            return
    raise Rejected(f"Nothing is parked as {parked_id}. `topicbus parked` lists what is.")


@parked.command()
def retry(ids: IdsArgument = None, all_items: AllFlag = False) -> None:
    """Try parked items again.

    A prompt goes to the end of its workspace's queue.
    """
    _resolve(ids, all_items, retry=True)


@parked.command()
def drop(ids: IdsArgument = None, all_items: AllFlag = False) -> None:
    """Discard parked items for good."""
    _resolve(ids, all_items, retry=False)


def _read_parked(with_text: int | None = None) -> "list[tuple[ParkedStatus, str]]":
    from topicbus_leader.api import list_parked

    return list_parked(home(), with_text)


def _resolve(ids: list[int] | None, all_items: bool, *, retry: bool) -> None:
    from topicbus_protocol.messages import ResolveParked

    if bool(ids) == all_items:
        raise ConfigError("Give the ids that `topicbus parked` lists, or --all.")
    chosen = ids or [summary.id for summary, _ in _read_parked()]
    send_and_print(ResolveParked(tuple(chosen), retry))
