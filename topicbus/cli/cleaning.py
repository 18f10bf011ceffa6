"""The command that deletes topics."""

import os
from typing import Annotated

import typer
from typer import Option

from topicbus.cli.common import AsJson
from topicbus_shared.errors import ConfigError


def cleanup(
    confirm: Annotated[str | None, Option(metavar="ID", help="Delete what that review listed.")] = None,
    gone: Annotated[
        str | None, Option(metavar="SLOT", help="Settle an unknown outcome: it was deleted.")
    ] = None,
    kept: Annotated[
        str | None, Option(metavar="SLOT", help="Settle an unknown outcome: it is still there.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Review the topics that nothing needs, then delete them."""
    from topicbus import client
    from topicbus.cli import output
    from topicbus_shared.paths import find_home

    if sum(given is not None for given in (confirm, gone, kept)) > 1:
        raise ConfigError("Give only one of --confirm, --gone and --kept.")
    home = find_home(os.environ)
    if confirm is not None:
        cleaned = client.confirm(home, confirm)
        output.print_cleaned(confirm, cleaned, as_json=as_json)
        raise typer.Exit(int(cleaned.failed))
    if gone is not None or kept is not None:
        output.print_line(client.settle(home, gone or kept or "", gone=gone is not None))
    else:
        output.print_review(client.review(home), as_json=as_json)
