"""The command that deletes topics."""

from typing import Annotated

import typer
from typer import Option

from topicbus.cli.common import JsonFlag, send_and_print, send_request
from topicbus_shared.base.errors import ConfigError

_CONFIRM_TIMEOUT_S = 3600.0  # A group deletes 20 topics a minute.


def cleanup(
    confirm: Annotated[str | None, Option(metavar="ID", help="Delete what that review listed.")] = None,
    gone: Annotated[
        str | None, Option(metavar="SLOT", help="Settle an unknown outcome: it was deleted.")
    ] = None,
    kept: Annotated[
        str | None, Option(metavar="SLOT", help="Settle an unknown outcome: it is still there.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Review the topics that nothing needs, then delete them."""
    from topicbus.cli.output import results
    from topicbus_protocol.messages import (
        CleanupResult,
        CleanupReview,
        ConfirmCleanup,
        ResolveDeletion,
        ReviewCleanup,
    )
    from topicbus_shared.bus.requests import sendable_name

    if sum(given is not None for given in (confirm, gone, kept)) > 1:
        raise ConfigError("Give only one of --confirm, --gone and --kept.")
    if confirm is not None:
        cleaned = send_request(
            ConfirmCleanup(sendable_name(confirm)), CleanupResult, timeout_s=_CONFIRM_TIMEOUT_S
        )
        results.print_cleanup_result(confirm, cleaned, as_json=as_json)
        raise typer.Exit(int(cleaned.failed))
    if gone is not None or kept is not None:
        send_and_print(ResolveDeletion(sendable_name(gone or kept or ""), gone is not None), timeout_s=40)
    else:
        results.print_cleanup_review(send_request(ReviewCleanup(), CleanupReview), as_json=as_json)
