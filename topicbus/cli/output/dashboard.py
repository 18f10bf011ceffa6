"""`status --watch`: the dashboard in a terminal."""

import contextlib
import sys
import time
from collections.abc import Callable

from rich.console import Console
from rich.live import Live
from rich.text import Text

from topicbus.cli.output import status_report, terminal
from topicbus_leader.api import Status, group_by_activity
from topicbus_shared.base.text import printable, redact

_POLL_S = 0.5


def watch_status(read_status: Callable[[], Status], *, as_json: bool) -> None:
    """Shows the dashboard until Ctrl-C. In a terminal it redraws; elsewhere it prints each change."""
    console, shown = Console(), None
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        live = (
            stack.enter_context(Live(console=console, auto_refresh=False))
            if sys.stdout.isatty() and not as_json
            else None
        )
        while True:
            status = read_status()
            if (view := status if as_json else _render(status)) != shown:
                shown = view
                if not isinstance(view, Text):
                    terminal.print_json(status)
                elif live:
                    live.update(view, refresh=True)
                else:
                    print(view.plain, flush=True)
            time.sleep(_POLL_S)


def _render(status: Status) -> Text:
    dashboard = Text()

    def add(line: str, style: str = "") -> None:
        dashboard.append(redact(printable(line)) + "\n", style)

    add(status_report.leader_line(status), "dim")
    groups = group_by_activity(
        status.workspaces, lambda workspace: (workspace.state, workspace.pinned, workspace.archived)
    )
    for state, members in groups.items():
        add("")
        heading = terminal.colour_by_state(f"{state.capitalize()} ({len(members)})", state)
        dashboard.append_text(Text.from_ansi(heading))
        add("")
        for workspace in members:
            pin = " 📌" if workspace.pinned else ""
            add(f"  {workspace.slot:<2} {workspace.name}{pin}  {workspace.remark}".rstrip())
    if archived := [workspace.name for workspace in status.workspaces if workspace.archived]:
        add("")
        add(f"Archived: {', '.join(archived)}", "dim")
    for line in status_report.outdated_lines(status):
        add(line, "dim")
    for problem in status.problems:
        add(f"Problem: {problem}", "red")
    return dashboard
