"""Prints `topicbus status`. It is apart from `results`, whose imports would slow that command down."""

from collections.abc import Sequence

from topicbus.cli.output.terminal import format_time, print_line, print_table
from topicbus_leader.api import ParkedStatus, Status, WorkspaceStatus
from topicbus_shared.base.text import plural

_PARKED_SHOWN = 10


def leader_line(status: Status) -> str:
    if not status.store_reachable:
        return "Leader: unknown, since the store is out of reach."
    if (leader := status.leader) is None:
        return "Leader: none. Start one with `topicbus up` or `topicbus leader`."
    return (
        f"Leader: pid {leader.pid}"
        + f" on {leader.machine}" * (len(status.hosts) > 1)
        + f", epoch {leader.epoch}"
        + f", promoted; it logs to {leader.log}" * leader.promoted
    )


def print_status(status: Status) -> None:
    print_line(leader_line(status))
    if len(status.hosts) > 1:
        for host in status.hosts:
            since = f", last seen {format_time(host.seen_at)}" * (host.pid is None)
            name = host.name + " (this one)" * host.here
            print_line(f"Machine {name}: {host.state}{since}, build {host.build}")
    if status.standbys:
        print(f"Standbys: {', '.join(f'pid {pid}' for pid in status.standbys)}")
    if status.supervisors:
        places = (
            f"pid {each.pid}" + f" on {each.machine}" * bool(each.machine) for each in status.supervisors
        )
        print_line(f"{'Supervisors' if status.supervisors[1:] else 'Supervisor'}: {', '.join(places)}")
    topics_off = "" if status.topics else "; they are switched off, so all workspaces share the chat"
    if status.leader:
        print(f"Topics: {status.phase}{topics_off}")
    if status.store_reachable:
        print()
        print_workspaces(status.workspaces)
    for workspace in status.workspaces:
        if workspace.paused:
            print_line(f"{workspace.name}: {workspace.remark}. See `topicbus workspace resume --help`.")
        if (check := workspace.check) and check.current and not check.passed:
            print_line(f"{workspace.name}: the check {check.summary}, at {format_time(check.at)}.")
    for fence in status.fences:
        hint = "; its outcome is unknown, see `topicbus cleanup --help`" if fence.unknown else ""
        print_line(f"Fenced: {fence.slot or '-'} {fence.title}, {fence.phase}{hint}")
    if status.held:
        print(f"Held: {plural(status.held, 'message')} with no workspace. /use in the chat shows them.")
    if status.parked:
        print(f"\nParked: {plural(len(status.parked), 'item')}. See `topicbus parked`.")
        print_parked(status.parked[:_PARKED_SHOWN])
    if status.outdated:
        print()
        for line in outdated_lines(status):
            print_line(line)
    for problem in status.problems:
        print()
        print_line(f"Problem: {problem}")


def outdated_lines(status: Status) -> list[str]:
    """Names the processes that do not run the installed build, grouped by what replaces them."""
    groups: dict[tuple[str, str], list[str]] = {}
    for process in status.outdated:
        name = process.workspace or f"the {process.role}"
        if process.machine:
            group = f"Another build on {process.machine}", "Upgrade the older machine, and restart it there."
        elif process.supervised:
            group = "Older build", "`topicbus restart` replaces each once it is not at work."
        else:
            group, name = ("Older build", "Stop and start each by hand."), f"{name} (pid {process.pid})"
        groups.setdefault(group, []).append(name)
    return [f"{heading}: {', '.join(names)}. {advice}" for (heading, advice), names in groups.items()]


def print_workspaces(workspaces: Sequence[WorkspaceStatus]) -> None:
    if not workspaces:
        print(
            "No workspace yet. Send /open to the bot, or run `topicbus follow --agent NAME` in a directory."
        )
        return
    rows = [
        (
            workspace.slot,
            workspace.name + " (pinned)" * workspace.pinned + " (archived)" * workspace.archived,
            *(workspace.state, workspace.waiting, workspace.unsent, workspace.pid, workspace.thread_id),
            f"{workspace.machine}:{workspace.path}" if workspace.machine else workspace.path,
        )
        for workspace in workspaces
    ]
    print_table(("Slot", "Name", "State", "Waiting", "Unsent", "Pid", "Topic", "Path"), rows, state_column=2)


def print_parked(items: Sequence[ParkedStatus]) -> None:
    if not items:
        print("Nothing is parked.")
        return
    rows = [(item.id, format_time(item.at), item.kind, item.workspace, item.reason) for item in items]
    print_table(("Id", "When", "Kind", "Workspace", "Reason"), rows)
