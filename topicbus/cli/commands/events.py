"""`topicbus events`"""

import contextlib
import time
from typing import Annotated

from typer import Option

from topicbus.cli.common import JsonFlag, home

_POLL_S = 0.2


def events(
    as_json: JsonFlag = False,
    follow: Annotated[
        bool, Option("--follow", "-f", help="Keep printing new events as they happen.")
    ] = False,
    workspace: Annotated[
        str | None, Option(metavar="NAME", help="Show only this workspace's events.")
    ] = None,
    after: Annotated[
        int, Option(metavar="SEQ", min=0, max=2**63 - 1, help="Show only events after this sequence number.")
    ] = 0,
) -> None:
    """List what has happened to projects, workspaces and turns."""
    from topicbus.cli.output import results
    from topicbus_leader import api

    workspace_id = api.read_workspace(home(), workspace).id if workspace is not None else None
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            entries, names = api.read_events(home(), after)
            for entry in entries:
                after = entry.seq
                if workspace_id in (None, getattr(entry.event, "workspace_id", "")):
                    results.print_event(entry, names, as_json=as_json)
            if not entries:
                if not follow:
                    return
                time.sleep(_POLL_S)
