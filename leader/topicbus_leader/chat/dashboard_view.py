"""The text and buttons of the dashboard, and of a workspace's menu."""

from collections.abc import Collection, Sequence

from topicbus_leader.model.user_message import prompt_excerpt
from topicbus_leader.render.notice import notice
from topicbus_leader.render.text import Mark, Text, styled
from topicbus_leader.store.bindings import Binding
from topicbus_leader.store.outbox import Button
from topicbus_leader.turns import desk_visits
from topicbus_leader.views.activity import Activity, HeldSummary, WorkspaceSummary, group_by_activity
from topicbus_leader.workspaces import opening
from topicbus_shared.base.text import clip, plural

WORKSPACE_CARD_PREFIX = "card"  # It shows the workspace's open request, or else its menu.
ADMIN_PREFIX = "order"
HELD = "held"
OPEN_BUTTON = Button("Open a repository", opening.OPEN, "primary")
NO_WORKSPACE = "There is no workspace yet. Send /open, or run `topicbus follow` in a directory."

_ICONS = dict(zip(Activity, "✋⏳🟢🔌💤✅", strict=True))
_MAX_LINES = 30
_MAX_LINE_CHARS = 3200  # Of all those lines, so that the dashboard always fits one message.
_MAX_NAME_CHARS = 32
_MAX_HELD_LINES = 3
_MAX_BUTTON_ROWS = 12


def dashboard(
    summaries: Sequence[WorkspaceSummary], held: Sequence[HeldSummary] = ()
) -> tuple[Text, tuple[Button, ...]]:
    groups = group_by_activity(
        summaries, lambda summary: (summary.activity, summary.workspace.pinned, summary.workspace.archived)
    )
    listed = [summary for members in groups.values() for summary in members]
    # A pinned message shows its first line at the top of the chat.
    counts = [f"{len(members)} {activity}" for activity, members in groups.items()]
    if held_count := sum(place.count for place in held):
        counts.insert(Activity.NEEDS_YOU in groups, f"{held_count:,} held")
    if failing := sum(summary.is_check_failing for summary in listed):
        counts.append(f"{plural(failing, 'check')} failed")
    text = styled("bold", " · ".join(counts) or "Nothing to see") if summaries else notice(NO_WORKSPACE)
    text += _held_section(held)
    lines = [_line(summary) for summary in listed[:_MAX_LINES]]
    while sum(len(line.text) for line in lines) > _MAX_LINE_CHARS:
        lines.pop()
    for activity, members in groups.items():
        text += Text(f"\n\n{_ICONS[activity]} ") + styled("bold", activity.capitalize())
        text = sum(lines[: len(members)], text)
        if len(members) > len(lines):
            text += f"\n… and {len(members) - len(lines)} more"
        lines = lines[len(members) :]
    if archived := [_label(summary) for summary in summaries if summary.workspace.archived]:
        text += Text("\n\n") + styled("italic", clip(f"🗄 Archived: {', '.join(archived)}", 200))
    if len(listed) < _MAX_BUTTON_ROWS:
        listed += [summary for summary in summaries if summary not in listed]
    buttons = [Button(f"📥 {plural(held_count, 'held message')} …", HELD)] if held else []
    for summary in listed[:_MAX_BUTTON_ROWS]:
        buttons.append(Button(f"{_label(summary)} …", f"{WORKSPACE_CARD_PREFIX}:{summary.workspace.id}"))
        if (pause := summary.workspace.pause) and pause.desk_visit:
            buttons.append(desk_visits.button(pause.desk_visit, beside=True))
        elif (verb := _likeliest_verb(summary)) not in summary.refused:
            buttons.append(admin_button(summary.workspace.id, verb, beside=True))
    return text, tuple(buttons if summaries else [*buttons, OPEN_BUTTON])


def workspace_menu(summary: WorkspaceSummary, impossible: Collection[str]) -> tuple[Text, tuple[Button, ...]]:
    """Lists all that can be done to a workspace now.

    Each choice is a verb, perhaps with a time, or a field. Those in `impossible` are left out too.
    """
    workspace = summary.workspace
    facts = [summary.activity, summary.remark, "pinned" * workspace.pinned, "archived" * workspace.archived]
    text = styled("bold", f"{summary.binding.slot_label} · {summary.name}")
    text += Text(f": {', '.join(filter(None, facts))}\n") + styled("code", workspace.path)
    rows = [["unarchive", "delete"]]
    if not workspace.archived:
        rows = [
            [
                "settle" if workspace.settled_at is None else "unsettle",
                "unpin" if workspace.pinned else "pin",
            ],
            ["wake"] if summary.activity is Activity.SNOOZED else ["snooze:1h", "snooze:tomorrow"],
            ["title", "project", "agent"],
            ["archive", "delete"],
        ]
    if workspace.pause:
        rows.insert(0, ["resume"])
    left_out = {*summary.refused, *impossible}
    rows = [[choice for choice in row if choice.partition(":")[0] not in left_out] for row in rows]
    labels = {"snooze:1h": "Snooze 1 h", "snooze:tomorrow": "Until tomorrow"}
    labels |= {choice: f"{choice.capitalize()}…" for choice in ("title", "project", "agent", "delete")}
    if workspace.pause and workspace.pause.desk_visit:
        labels["resume"] = desk_visits.TAKE_BACK_LABEL
    return text, tuple(
        Button(labels.get(choice, choice.capitalize()), choice, beside=index > 0)
        for row in rows
        for index, choice in enumerate(row)
    )


def admin_button(workspace_id: str, verb: str, *, beside: bool = False) -> Button:
    return Button(verb.capitalize(), f"{ADMIN_PREFIX}:{verb}:{workspace_id}", beside=beside)


def topic_link(binding: Binding) -> str:
    """Makes the address of a workspace's topic. It is empty outside a supergroup, where topics have none."""
    if (place := binding.place) is None or not str(place.chat_id).startswith("-100"):
        return ""
    return f"https://t.me/c/{str(place.chat_id)[4:]}/{place.thread_id}"


def _line(summary: WorkspaceSummary) -> Text:
    start = Text(f"\n{'📌 ' * summary.workspace.pinned}{summary.binding.slot_label} · ")
    return start + _linked_name(summary) + styled("italic", summary.remark and f" · {summary.remark}")


def _held_section(held: Sequence[HeldSummary]) -> Text:
    lines = [
        f"\n“{clip(prompt_excerpt(place.first_text), 40)}”"
        + f" and {place.count - 1} more" * (place.count > 1)
        for place in held[:_MAX_HELD_LINES]
    ]
    if unlisted := sum(place.count for place in held[_MAX_HELD_LINES:]):
        lines.append(f"\n… and {unlisted:,} more")
    heading = Text("\n\n📥 ") + styled("bold", "Held") + " until you choose a workspace"
    return heading + "".join(lines) if held else Text()


def _likeliest_verb(summary: WorkspaceSummary) -> str:
    if summary.workspace.archived:
        return "unarchive"
    if summary.workspace.pause:
        return "resume"
    verbs = {Activity.SNOOZED: "wake", Activity.SETTLED: "unsettle", Activity.WORKING: "snooze"}
    return verbs.get(summary.activity, "settle")


def _label(summary: WorkspaceSummary) -> str:
    return clip(f"{summary.binding.slot_label} {summary.name}", 24)


def _linked_name(summary: WorkspaceSummary) -> Text:
    name, address = clip(summary.name, _MAX_NAME_CHARS), topic_link(summary.binding)
    return Text(name, (Mark("text_link", 0, len(name), address),) if address else ())
