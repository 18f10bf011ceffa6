"""Prints the results of the commands other than `status`, `tap` and `trace`."""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime

import msgspec

from topicbus.cli.output.terminal import format_time, print_json, print_line, print_table
from topicbus_leader import api
from topicbus_leader.api import (
    Exchange,
    LogEntry,
    MachineStatus,
    ParkedStatus,
    PastApproval,
    ProjectStatus,
    WorkspaceRecord,
)
from topicbus_protocol.messages import CleanupResult, CleanupReview
from topicbus_shared.base.text import excerpt, printable, redact


def print_projects(projects: Sequence[ProjectStatus]) -> None:
    if not projects:
        print("No project yet. A first `topicbus follow` in a directory makes one.")
        return
    rows = [
        (
            project.id,
            project.title,
            project.agent,
            project.model,
            ", ".join(project.workspaces) or None,
            f"{project.machine}:{project.root}" if project.machine else project.root,
        )
        for project in projects
    ]
    print_table(("Id", "Title", "Agent", "Model", "Workspaces", "Root"), rows)


def print_machines(machines: Sequence[MachineStatus]) -> None:
    if not machines:
        print("No other machine has a key. `topicbus invite` makes one.")
        return
    rows = [
        (
            machine.name,
            machine.key,
            machine.host or ("invited" if machine.invited else "joined"),
            format_time(machine.since),
            ", ".join(machine.workspaces) or None,
        )
        for machine in machines
    ]
    print_table(("Name", "Key", "State", "Since", "Workspaces"), rows)


def print_event(entry: LogEntry, names: Mapping[str, str], *, as_json: bool) -> None:
    """Prints one line of `topicbus events`. `names` maps workspace and project ids to names."""
    fields = msgspec.to_builtins(entry.event)
    name = names.get(fields.get("workspace_id") or fields["project_id"], "")
    if as_json:
        print_json(
            {"seq": entry.seq, "time": entry.at, "command_id": entry.command_id, "subject": name} | fields
        )
        return
    details = [
        excerpt(fields[key])
        for key in ("state", "text", "answer", "verdict", "root", "path")
        if fields.get(key)
    ]
    details += [excerpt(fields["asked"]["title"])] if "asked" in fields else []
    details += [f"until {format_time(fields['until'])}"] if "until" in fields else []
    time = datetime.fromtimestamp(entry.at).isoformat(" ", "seconds")
    print_line(f"{entry.seq:>6} {time} {fields['type']:<20} {name}  {': '.join(details)}".rstrip())


def print_parked_item(item: ParkedStatus, text: str, *, as_json: bool) -> None:
    if as_json:
        print_json(msgspec.structs.asdict(item) | {"text": text})
        return
    where = f" of {item.workspace}" if item.workspace else ""
    print_line(f"{item.kind.capitalize()}{where}, parked {format_time(item.at)}: {item.reason}")
    print("\n" + redact(printable(text, keep="\n\t")))


def print_cleanup_review(review: CleanupReview, *, as_json: bool) -> None:
    if as_json:
        print_json(msgspec.structs.asdict(review))
        return
    for label, entries in (("Would delete", review.candidates), ("Stays", review.kept)):
        for entry in entries:
            print_line(f"{label}: {api.describe_cleanup_entry(entry)}")
    if review.candidates:
        print(f"\nTranscripts stay on disk. To go ahead: topicbus cleanup --confirm {review.id}")
    else:
        print("Nothing can be deleted now.")


def print_cleanup_result(review_id: str, result: CleanupResult, *, as_json: bool) -> None:
    if as_json:
        print_json({"id": review_id} | msgspec.structs.asdict(result))
    else:
        for line in api.describe_cleanup_result(result):
            print_line(line)


def print_history(workspace: WorkspaceRecord, exchanges: Iterable[Exchange], *, as_json: bool) -> int:
    """Prints each turn as it is read, since a transcript may be larger than memory. Returns their number."""
    counter = itertools.count()
    counted = (exchange for exchange, _ in zip(exchanges, counter, strict=False))
    for piece in (_history_as_json if as_json else _history_as_markdown)(workspace, counted):
        print(piece, end="")
    print(flush=True)
    return next(counter)


def _history_as_json(workspace: WorkspaceRecord, exchanges: Iterable[Exchange]) -> Iterator[str]:
    yield json.dumps({"name": workspace.name, "path": workspace.path, "turns": []}).removesuffix("]}")
    for index, turn in enumerate(exchanges):
        yield ", " * bool(index) + json.dumps(msgspec.to_builtins(turn))
    yield "]}"


def _history_as_markdown(workspace: WorkspaceRecord, exchanges: Iterable[Exchange]) -> Iterator[str]:
    def shown(*blocks: str) -> str:
        return redact(printable("\n\n".join(filter(None, blocks)), keep="\n\t"))

    yield shown(f"# {workspace.name}", f"`{workspace.path}`")
    for turn in exchanges:
        quoted = "\n".join(f"> {line}" for line in turn.prompt.splitlines())
        heading = f"## {format_time(turn.sent_at)} · {turn.state} · {turn.id}"
        approvals = "\n".join(map(_approval_as_markdown, turn.approvals))
        yield "\n\n" + shown(heading, quoted, approvals, turn.answer.strip("\n"), turn.detail)


def _approval_as_markdown(approval: PastApproval) -> str:
    """Makes a list item. The agent's words are indented, so that none can pass for the user's answer."""
    outcome = {"open": "none yet", "expired": "none before the turn ended"}.get(
        approval.state, approval.answer
    )
    detail = "" if approval.detail in approval.title else approval.detail
    lines = [f"- Asked: {' '.join(approval.title.split())}"]
    for block in filter(None, (approval.reason, detail)):
        lines += ["", *(f"      {line}".rstrip() for line in block.strip("\n").splitlines())]
    return "\n".join([*lines, *[""] * (len(lines) > 1), f"  Answer: {outcome}"])
