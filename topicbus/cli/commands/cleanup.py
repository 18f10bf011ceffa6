"""The command that deletes topics."""

from typing import Annotated

import typer
from typer import Option

from topicbus.cli.common import JsonFlag, send_and_print, send_request
from topicbus_shared.base.errors import ConfigError

_CONFIRM_TIMEOUT_S = 3600.0  # In a group, Telegram's rate limit allows only 20 deletions a minute.


def cleanup(
    confirm: Annotated[
        str | None, Option(metavar="ID", help="Delete the topics that the review with this id listed.")
    ] = None,
    gone: Annotated[
        str | None, Option(metavar="SLOT", help="Record that an unanswered deletion did remove this topic.")
    ] = None,
    kept: Annotated[
        str | None,
        Option(metavar="SLOT", help="Record that an unanswered deletion left this topic in place."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Review the topics that nothing needs, then delete them.

    Without flags, this only lists them, and prints a review id for --confirm.

    If Telegram did not answer a deletion, its outcome is unknown. Look for the topic in the chat, then report
    what you see with --gone or --kept.
    """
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
        result = send_request(
            ConfirmCleanup(sendable_name(confirm)), CleanupResult, timeout_s=_CONFIRM_TIMEOUT_S
        )
        results.print_cleanup_result(confirm, result, as_json=as_json)
        raise typer.Exit(int(result.failed))
    if gone is not None or kept is not None:
        send_and_print(ResolveDeletion(sendable_name(gone or kept or ""), gone is not None), timeout_s=40)
    else:
        results.print_cleanup_review(send_request(ReviewCleanup(), CleanupReview), as_json=as_json)
