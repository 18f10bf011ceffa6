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


def watch_status(look: Callable[[], Status], *, as_json: bool) -> None:
    """In a terminal it redraws. Anywhere else it prints each change."""
    console, shown = Console(), None
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        live = (
            stack.enter_context(Live(console=console, auto_refresh=False))
            if sys.stdout.isatty() and not as_json
            else None
        )
        while True:
            status = look()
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
    board = Text()

    def add(line: str, style: str = "") -> None:
        board.append(redact(printable(line)) + "\n", style)

    add(status_report.leader_line(status), "dim")
    groups = group_by_activity(status.workspaces, lambda each: (each.state, each.pinned, each.archived))
    for word, members in groups.items():
        add("")
        board.append_text(
            Text.from_ansi(terminal.colour_by_state(f"{word.capitalize()} ({len(members)})", word))
        )
        add("")
        for each in members:
            add(f"  {each.slot:<2} {each.name}{' 📌' * each.pinned}  {each.remark}".rstrip())
    if archived := [each.name for each in status.workspaces if each.archived]:
        add("")
        add(f"Archived: {', '.join(archived)}", "dim")
    for problem in status.problems:
        add(f"Problem: {problem}", "red")
    return board
