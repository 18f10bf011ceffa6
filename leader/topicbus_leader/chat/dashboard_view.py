"""How the dashboard and a workspace's card look, and what their buttons say."""

from collections.abc import Sequence

from topicbus_leader.render.text import Mark, Text, styled
from topicbus_leader.store import bindings, followers
from topicbus_leader.store.outbox import Button
from topicbus_leader.views.activity import Activity, WorkspaceSummary, group_by_activity, standing
from topicbus_shared.base.text import clip
from topicbus_shared.db.transaction import Reader

CARD = "card"
ORDER = "order"
NO_WORKSPACE = "There is no workspace yet. Run `topicbus follow` in a directory."
_SIGNS = dict(zip(Activity, "✋⏳🟢🔌💤✅", strict=True))
_MAX_LINES = 30  # So that it always fits one message.
_MAX_ROWS = 12  # Of buttons.


def standings(db: Reader, now: float) -> list[WorkspaceSummary]:
    offline = {link.workspace_id for link in followers.offline(db)}
    return [standing(db, each, now, online=each.workspace_id not in offline) for each in bindings.live(db)]


def dashboard(every: Sequence[WorkspaceSummary]) -> tuple[Text, tuple[Button, ...]]:
    groups = group_by_activity(
        every, lambda each: (each.activity, each.workspace.pinned, each.workspace.archived)
    )
    # A pinned message shows its first line at the top of the chat.
    summary = " · ".join(f"{len(members)} {word}" for word, members in groups.items())
    text = styled("bold", summary or "Nothing to see") if every else Text(NO_WORKSPACE)
    room = _MAX_LINES
    for word, members in groups.items():
        text += Text(f"\n\n{_SIGNS[word]} ") + styled("bold", word.capitalize())
        for each in members[:room]:
            text += Text(f"\n{'📌 ' * each.workspace.pinned}{each.binding.letter} · ") + _name(each)
            text += styled("italic", each.remark and f" · {each.remark}")
        if len(members) > room:
            text += f"\n… and {len(members) - room} more"
        room = max(0, room - len(members))
    if archived := [_label(each) for each in every if each.workspace.archived]:
        text += Text("\n\n") + styled("italic", clip(f"🗄 Archived: {', '.join(archived)}", 200))
    listed = [each for members in groups.values() for each in members]
    listed += [each for each in every if each not in listed]
    buttons = []
    for each in listed[:_MAX_ROWS]:
        buttons.append(Button(f"{_label(each)} …", f"{CARD}:{each.workspace.id}"))
        if each.activity is not Activity.NEEDS_YOU:
            buttons.append(order_button(each.workspace.id, _likeliest(each), beside=True))
    return text, tuple(buttons)


def card(one: WorkspaceSummary) -> tuple[Text, tuple[Button, ...]]:
    """Everything that can be done to a workspace. A button's data is a verb and its time, or a field."""
    space = one.workspace
    state = ", ".join(
        filter(None, [one.activity, one.remark, "pinned" * space.pinned, "archived" * space.archived])
    )
    text = (
        styled("bold", f"{one.binding.letter} · {space.name}") + f": {state}\n" + styled("code", space.path)
    )
    rows = [["unarchive", "delete"]]
    if not space.archived:
        rows = [
            ["settle" if space.settled_at is None else "unsettle", "unpin" if space.pinned else "pin"],
            ["wake"] if one.activity is Activity.SNOOZED else ["snooze:1h", "snooze:tomorrow"],
            ["title", "project"],
            ["archive", "delete"],
        ]
    labels = {"snooze:1h": "Snooze 1 h", "snooze:tomorrow": "Until tomorrow"}
    labels |= {asks: f"{asks.capitalize()}…" for asks in ("title", "project", "delete")}
    return text, tuple(
        Button(labels.get(verb, verb.capitalize()), verb, beside=index > 0)
        for row in rows
        for index, verb in enumerate(row)
    )


def order_button(workspace_id: str, verb: str, *, beside: bool = False) -> Button:
    return Button(verb.capitalize(), f"{ORDER}:{verb}:{workspace_id}", beside=beside)


def _likeliest(one: WorkspaceSummary) -> str:
    if one.workspace.archived:
        return "unarchive"
    verbs = {Activity.SNOOZED: "wake", Activity.SETTLED: "unsettle", Activity.WORKING: "snooze"}
    return verbs.get(one.activity, "settle")


def _label(one: WorkspaceSummary) -> str:
    return clip(f"{one.binding.letter} {one.workspace.name}", 24)


def _name(one: WorkspaceSummary) -> Text:
    """A link to its topic, where Telegram has one: in a group."""
    name, place = clip(one.workspace.name, 20), one.binding.place
    if place is None or not str(place.chat_id).startswith("-100"):
        return Text(name)
    address = f"https://t.me/c/{str(place.chat_id)[4:]}/{place.thread_id}"
    return Text(name, (Mark("text_link", 0, len(name), address),))
