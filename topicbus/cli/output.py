"""How results look in a terminal. All text from elsewhere passes through `printable`."""

import json
import sys
from collections import Counter
from collections.abc import Sequence
from datetime import datetime

import msgspec

from topicbus_leader.overview import ParkedStatus, Status
from topicbus_protocol.messages import Dropped, Sighting
from topicbus_shared.text import plural, printable, redact

_COLOURS = {"needs you": "bold yellow", "working": "cyan", "idle": "green", "offline": "red"}
_PARKED_SHOWN = 10


def print_json(value: object) -> None:
    print(redact(json.dumps(msgspec.to_builtins(value))), flush=True)


def print_line(text: str) -> None:
    print(redact(printable(text)), flush=True)


def print_note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def print_status(status: Status) -> None:
    if leader := status.leader:
        promoted = f", promoted; it logs to {leader.log}" if leader.promoted else ""
        print_line(f"Leader: pid {leader.pid}, epoch {leader.epoch}{promoted}")
    else:
        print("Leader: none. Start one with `topicbus leader`.")
    if status.standbys:
        print(f"Standbys: {', '.join(f'pid {pid}' for pid in status.standbys)}")
    print()
    if status.workspaces:
        rows = [
            (each.slot, each.name, each.state, each.waiting, each.unsent, each.pid, each.thread_id, each.path)
            for each in status.workspaces
        ]
        _print_table(("Slot", "Name", "State", "Waiting", "Unsent", "Pid", "Topic", "Path"), rows)
    else:
        print("No workspace yet. Run `topicbus follow --agent NAME` in a directory.")
    if status.parked:
        print(f"\nParked: {plural(len(status.parked), 'item')}. See `topicbus parked`.")
        print_parked(status.parked[:_PARKED_SHOWN])
    for problem in status.problems:
        print()
        print_line(f"Problem: {problem}")


def print_parked(items: Sequence[ParkedStatus]) -> None:
    if not items:
        print("Nothing is parked.")
        return
    rows = [(item.id, _when(item.at), item.kind, item.workspace, item.reason) for item in items]
    _print_table(("Id", "When", "Kind", "Workspace", "Reason"), rows)


def print_parked_item(item: ParkedStatus, text: str, *, as_json: bool) -> None:
    if as_json:
        print_json(msgspec.structs.asdict(item) | {"text": text})
        return
    where = f" of {item.workspace}" if item.workspace else ""
    print_line(f"{item.kind.capitalize()}{where}, parked {_when(item.at)}: {item.reason}")
    print("\n" + redact(printable(text, keep="\n\t")))


def print_tap_json(line: Sighting | Dropped) -> None:
    print_json({"dropped": line.count} if isinstance(line, Dropped) else line)


def print_tap_line(line: Sighting | Dropped) -> None:
    if isinstance(line, Dropped):
        print_line(f"… dropped {plural(line.count, 'line')}, because this tap fell behind")
        return
    time = datetime.fromtimestamp(line.time).time().isoformat("milliseconds")
    numbers = (
        ("epoch", line.epoch),
        ("gen", line.generation),
        ("counter", line.counter),
        ("size", line.size),
    )
    words = [f"{time} {line.direction:<3} {line.peer:<14} {line.kind:<10}"]
    words += [f"{name}={'-' if number is None else number}" for name, number in numbers]
    words += [kind if count == 1 else f"{kind}×{count}" for kind, count in Counter(line.items).items()]
    if line.refused:
        words.append(f"REFUSED {line.refused}")
    if line.payload is not None:
        words.append(json.dumps(line.payload, ensure_ascii=False))
    print_line(" ".join(words))


def _when(at: float) -> str:
    return datetime.fromtimestamp(at).strftime("%Y-%m-%d %H:%M")


def _print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(heading, overflow="fold", no_wrap=heading not in ("Name", "Path", "Reason"))
    for row in rows:
        cells = ["-" if cell is None else redact(printable(str(cell))) for cell in row]
        styles = [
            _COLOURS.get(cell, "") if name == "State" else ""
            for name, cell in zip(headings, cells, strict=True)
        ]
        table.add_row(*map(Text, cells, styles))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)
