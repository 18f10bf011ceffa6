"""The text and buttons of the dashboard, and of a workspace's menu."""

from collections.abc import Sequence

from topicbus_leader.render.text import Mark, Text, styled
from topicbus_leader.store.outbox import Button
from topicbus_leader.views.activity import Activity, WorkspaceSummary, group_by_activity
from topicbus_shared.base.text import clip

WORKSPACE_MENU_PREFIX = "card"
ADMIN_PREFIX = "order"
NO_WORKSPACE = "There is no workspace yet. Run `topicbus follow` in a directory."

_ICONS = dict(zip(Activity, "✋⏳🟢🔌💤✅", strict=True))
_MAX_LINES = 30  # So that the dashboard always fits one message.
_MAX_BUTTON_ROWS = 12


def dashboard(summaries: Sequence[WorkspaceSummary]) -> tuple[Text, tuple[Button, ...]]:
    groups = group_by_activity(
        summaries, lambda summary: (summary.activity, summary.workspace.pinned, summary.workspace.archived)
    )
    # A pinned message shows its first line at the top of the chat.
    headline = " · ".join(f"{len(members)} {activity}" for activity, members in groups.items())
    text = styled("bold", headline or "Nothing to see") if summaries else Text(NO_WORKSPACE)
    lines_left = _MAX_LINES
    for activity, members in groups.items():
        text += Text(f"\n\n{_ICONS[activity]} ") + styled("bold", activity.capitalize())
        for summary in members[:lines_left]:
            text += Text(
                f"\n{'📌 ' * summary.workspace.pinned}{summary.binding.slot_label} · "
            ) + _linked_name(summary)
            text += styled("italic", summary.remark and f" · {summary.remark}")
        if len(members) > lines_left:
            text += f"\n… and {len(members) - lines_left} more"
        lines_left = max(0, lines_left - len(members))
    if archived := [_label(summary) for summary in summaries if summary.workspace.archived]:
        text += Text("\n\n") + styled("italic", clip(f"🗄 Archived: {', '.join(archived)}", 200))
    listed = [summary for members in groups.values() for summary in members]
    listed += [summary for summary in summaries if summary not in listed]
    buttons = []
    for summary in listed[:_MAX_BUTTON_ROWS]:
        buttons.append(Button(f"{_label(summary)} …", f"{WORKSPACE_MENU_PREFIX}:{summary.workspace.id}"))
        if summary.activity is not Activity.NEEDS_YOU or summary.workspace.pause:
            buttons.append(admin_button(summary.workspace.id, _likeliest_verb(summary), beside=True))
    return text, tuple(buttons)


def workspace_menu(summary: WorkspaceSummary) -> tuple[Text, tuple[Button, ...]]:
    """Lists all that can be done to a workspace. Each choice is a verb, perhaps with a time, or a field."""
    workspace = summary.workspace
    facts = [summary.activity, summary.remark, "pinned" * workspace.pinned, "archived" * workspace.archived]
    text = styled("bold", f"{summary.binding.slot_label} · {workspace.name}")
    text += Text(f": {', '.join(filter(None, facts))}\n") + styled("code", workspace.path)
    rows = [["unarchive", "delete"]]
    if not workspace.archived:
        rows = [
            [
                "settle" if workspace.settled_at is None else "unsettle",
                "unpin" if workspace.pinned else "pin",
            ],
            ["wake"] if summary.activity is Activity.SNOOZED else ["snooze:1h", "snooze:tomorrow"],
            ["title", "project"],
            ["archive", "delete"],
        ]
    if workspace.pause:
        rows.insert(0, ["resume"])
    labels = {"snooze:1h": "Snooze 1 h", "snooze:tomorrow": "Until tomorrow"}
    labels |= {choice: f"{choice.capitalize()}…" for choice in ("title", "project", "delete")}
    return text, tuple(
        Button(labels.get(choice, choice.capitalize()), choice, beside=index > 0)
        for row in rows
        for index, choice in enumerate(row)
    )


def admin_button(workspace_id: str, verb: str, *, beside: bool = False) -> Button:
    return Button(verb.capitalize(), f"{ADMIN_PREFIX}:{verb}:{workspace_id}", beside=beside)


def _likeliest_verb(summary: WorkspaceSummary) -> str:
    if summary.workspace.archived:
        return "unarchive"
    if summary.workspace.pause:
        return "resume"
    verbs = {Activity.SNOOZED: "wake", Activity.SETTLED: "unsettle", Activity.WORKING: "snooze"}
    return verbs.get(summary.activity, "settle")


def _label(summary: WorkspaceSummary) -> str:
    return clip(f"{summary.binding.slot_label} {summary.workspace.name}", 24)


def _linked_name(summary: WorkspaceSummary) -> Text:
    """Makes the workspace's name a link to its topic. Only a supergroup's topics have links."""
    name, place = clip(summary.workspace.name, 20), summary.binding.place
    if place is None or not str(place.chat_id).startswith("-100"):
        return Text(name)
    address = f"https://t.me/c/{str(place.chat_id)[4:]}/{place.thread_id}"
    return Text(name, (Mark("text_link", 0, len(name), address),))
