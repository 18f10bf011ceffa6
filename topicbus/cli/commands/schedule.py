"""`topicbus schedule …`"""

import sys
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from topicbus.cli.common import (
    JsonFlag,
    WorkspaceArgument,
    command_group,
    home,
    new_request_id,
    send_and_print,
)
from topicbus_shared.base.errors import ConfigError, Incompatible, Unreachable

if TYPE_CHECKING:
    from topicbus_protocol.messages import BusMessage

schedule = command_group("Queue a prompt later, once or repeatedly.")


@schedule.command()
def add(
    name: WorkspaceArgument,
    text: Annotated[str, Argument(metavar="TEXT", help="The prompt. Give - to read it from stdin.")],
    at: Annotated[
        str | None,
        Option(metavar="WHEN", help='Such as 30s, 2h, "tomorrow 9:00" or "every weekday 9:00".'),
    ] = None,
    cron: Annotated[str | None, Option(metavar="EXPR", help='Five fields, such as "0 9 * * 1-5".')] = None,
    zone: Annotated[
        str | None,
        Option(
            "--zone",
            metavar="ZONE",
            help="Such as Europe/Berlin. By default, the one set with /schedule zone, or else the leader's.",
        ),
    ] = None,
) -> None:
    """Schedule a prompt, and print its next time and its ID."""
    from topicbus_protocol.messages import MAX_PROMPT_CHARS, AddSchedule
    from topicbus_shared.base.text import encodable
    from topicbus_shared.bus.requests import sendable_name

    if (at is None) == (cron is None):
        raise ConfigError('Give either --at WHEN or --cron EXPR, as in --at "tomorrow 9:00".')
    prompt = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace") if text == "-" else text
    prompt = encodable(prompt[:MAX_PROMPT_CHARS])  # The leader refuses a far shorter one, and says why.
    when, zone = sendable_name(at or cron or ""), sendable_name(zone or "")
    _send(AddSchedule(new_request_id(), sendable_name(name), prompt, when, cron is not None, zone))


@schedule.command("list")
def list_schedules(as_json: JsonFlag = False) -> None:
    """List the schedules, with their next times."""
    from topicbus.cli.output import schedule_table, terminal
    from topicbus_leader import api
    from topicbus_leader.api import read_has_leader

    schedules = api.list_schedules(home())
    terminal.print_json(schedules) if as_json else schedule_table.print_schedules(schedules)
    if schedules and not read_has_leader(home()):
        terminal.print_note("No leader is running, so nothing runs until one is. See `topicbus up`.")


@schedule.command()
def remove(
    schedule_id: Annotated[str, Argument(metavar="ID", help="An ID from `topicbus schedule list`.")],
) -> None:
    """Remove a schedule. A run that is queued already stays."""
    from topicbus_protocol.messages import RemoveSchedule
    from topicbus_shared.bus.requests import sendable_name

    _send(RemoveSchedule(new_request_id(), sendable_name(schedule_id)))


def _send(request: "BusMessage") -> None:
    try:
        send_and_print(request)
    except Incompatible:
        raise Incompatible(
            "The leader is too old for schedules, so nothing was done. Restart it with this version."
        ) from None
    except Unreachable as error:
        raise Unreachable(f"{error} Schedules are kept and run by the leader.") from None
