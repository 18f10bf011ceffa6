"""How results look in a terminal. All text from elsewhere passes through `printable`."""

import json
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime

import msgspec

from topicbus_leader.orchestration.eventlog import Entry
from topicbus_leader.orchestration.state import Workspace
from topicbus_leader.overview import MachineStatus, ParkedStatus, ProjectStatus, Status, WorkspaceStatus
from topicbus_leader.transcript import Exchange
from topicbus_leader.workspaces import cleanup
from topicbus_protocol.messages import Cleaned, Dropped, Reviewed, Sighting
from topicbus_shared.text import excerpt, plural, printable, redact

COLOURS = {"needs you": "bold yellow", "working": "cyan", "idle": "green", "offline": "red"}
COLOURS |= {"snoozed": "blue", "settled": "dim"}
_PARKED_SHOWN = 10


def print_json(value: object) -> None:
    print(redact(json.dumps(msgspec.to_builtins(value))), flush=True)


def print_line(text: str) -> None:
    print(redact(printable(text)), flush=True)


def print_note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def leader_line(status: Status) -> str:
    if (leader := status.leader) is None:
        return "Leader: none. Start one with `topicbus leader`."
    return (
        f"Leader: pid {leader.pid}, epoch {leader.epoch}"
        + f", promoted; it logs to {leader.log}" * leader.promoted
    )


def print_status(status: Status) -> None:
    print_line(leader_line(status))
    if status.standbys:
        print(f"Standbys: {', '.join(f'pid {pid}' for pid in status.standbys)}")
    plain = "" if status.topics else "; they are switched off, so all workspaces share the chat"
    print(f"Topics: {status.phase}{plain}")
    print()
    print_workspaces(status.workspaces)
    for fence in status.fences:
        hint = "; its outcome is unknown, see `topicbus cleanup --help`" if fence.unknown else ""
        print_line(f"Fenced: {fence.slot or '-'} {fence.title}, {fence.phase}{hint}")
    if status.held:
        print(f"Held: {plural(status.held, 'message')} with no workspace. /use in the chat shows them.")
    if status.parked:
        print(f"\nParked: {plural(len(status.parked), 'item')}. See `topicbus parked`.")
        print_parked(status.parked[:_PARKED_SHOWN])
    for problem in status.problems:
        print()
        print_line(f"Problem: {problem}")


def print_workspaces(workspaces: Sequence[WorkspaceStatus]) -> None:
    if not workspaces:
        print("No workspace yet. Run `topicbus follow --agent NAME` in a directory.")
        return
    rows = [
        (
            each.slot,
            each.name + " (pinned)" * each.pinned + " (archived)" * each.archived,
            *(each.state, each.waiting, each.unsent, each.pid, each.thread_id),
            f"{each.machine}:{each.path}" if each.machine else each.path,
        )
        for each in workspaces
    ]
    print_table(("Slot", "Name", "State", "Waiting", "Unsent", "Pid", "Topic", "Path"), rows)


def print_projects(projects: Sequence[ProjectStatus]) -> None:
    if not projects:
        print("No project yet. A first `topicbus follow` in a directory makes one.")
        return
    rows = [
        (
            each.id,
            each.title,
            each.agent,
            each.model,
            ", ".join(each.workspaces) or None,
            f"{each.machine}:{each.root}" if each.machine else each.root,
        )
        for each in projects
    ]
    print_table(("Id", "Title", "Agent", "Model", "Workspaces", "Root"), rows)


def print_machines(machines: Sequence[MachineStatus]) -> None:
    if not machines:
        print("No other machine has a key. `topicbus invite` makes one.")
        return
    rows = [
        (
            each.name,
            each.key,
            "invited" if each.invited else "joined",
            _when(each.since),
            ", ".join(each.workspaces) or None,
        )
        for each in machines
    ]
    print_table(("Name", "Key", "State", "Since", "Workspaces"), rows)


def print_event(entry: Entry, names: Mapping[str, str], *, as_json: bool) -> None:
    fields = msgspec.to_builtins(entry.event)
    name = names.get(fields.get("workspace_id") or fields["project_id"], "")
    if as_json:
        print_json(
            {"seq": entry.seq, "time": entry.at, "command_id": entry.command_id, "subject": name} | fields
        )
        return
    said = [
        excerpt(fields[key]) for key in ("state", "text", "answer", "verdict", "title") if fields.get(key)
    ]
    said += [excerpt(fields["asked"]["title"])] if "asked" in fields else []
    said += [f"until {_when(fields['until'])}"] if "until" in fields else []
    when = datetime.fromtimestamp(entry.at).isoformat(" ", "seconds")
    print_line(f"{entry.seq:>6} {when} {fields['type']:<20} {name}  {': '.join(said)}".rstrip())


def print_parked(items: Sequence[ParkedStatus]) -> None:
    if not items:
        print("Nothing is parked.")
        return
    rows = [(item.id, _when(item.at), item.kind, item.workspace, item.reason) for item in items]
    print_table(("Id", "When", "Kind", "Workspace", "Reason"), rows)


def print_parked_item(item: ParkedStatus, text: str, *, as_json: bool) -> None:
    if as_json:
        print_json(msgspec.structs.asdict(item) | {"text": text})
        return
    where = f" of {item.workspace}" if item.workspace else ""
    print_line(f"{item.kind.capitalize()}{where}, parked {_when(item.at)}: {item.reason}")
    print("\n" + redact(printable(text, keep="\n\t")))


def print_review(review: Reviewed, *, as_json: bool) -> None:
    if as_json:
        print_json(msgspec.structs.asdict(review))
        return
    for word, listed in (("Would delete", review.candidates), ("Stays", review.kept)):
        for each in listed:
            print_line(f"{word}: {cleanup.line(each)}")
    if review.candidates:
        print(f"\nTranscripts stay on disk. To go ahead: topicbus cleanup --confirm {review.id}")
    else:
        print("Nothing can be deleted now.")


def print_cleaned(review_id: str, cleaned: Cleaned, *, as_json: bool) -> None:
    if as_json:
        print_json({"id": review_id} | msgspec.structs.asdict(cleaned))
    else:
        for line in cleanup.describe(cleaned):
            print_line(line)


def print_history(workspace: Workspace, exchanges: Sequence[Exchange], *, as_json: bool) -> None:
    if as_json:
        print_json({"name": workspace.name, "path": workspace.path, "turns": exchanges})
        return
    blocks = [f"# {workspace.name}", f"`{workspace.path}`"]
    for each in exchanges:
        quoted = "\n".join(f"> {line}" for line in each.prompt.splitlines())
        blocks += [f"## {_when(each.sent_at)} · {each.state}", quoted, each.answer.strip("\n"), each.detail]
    print(redact(printable("\n\n".join(filter(None, blocks)), keep="\n\t")))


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


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(
            heading, overflow="fold", no_wrap=heading not in ("Name", "Path", "Reason", "Root", "Workspaces")
        )
    for row in rows:
        cells = ["-" if cell is None else redact(printable(str(cell))) for cell in row]
        styles = [
            COLOURS.get(cell, "") if name == "State" else ""
            for name, cell in zip(headings, cells, strict=True)
        ]
        table.add_row(*map(Text, cells, styles))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)
