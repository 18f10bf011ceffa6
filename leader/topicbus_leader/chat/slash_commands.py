"""The bot's own slash commands. Any other text, slash or not, is a prompt."""

import contextlib
import re
import shlex
from collections.abc import Callable

from msgspec import Struct

from topicbus_leader.chat import admin_menus, dashboard_view, target
from topicbus_leader.model.address import Origin
from topicbus_leader.model.context import LeaderContext
from topicbus_leader.store import bindings, bot_state, dialogs, message_index, outbox, unrouted
from topicbus_leader.store.bindings import Binding
from topicbus_leader.store.lookup import find_workspace
from topicbus_leader.store.outbox import Button
from topicbus_leader.topics import cleanup
from topicbus_leader.turns import agent_options, agent_session, git_actions, handoff, queue_control
from topicbus_leader.workspaces import admin, admission
from topicbus_protocol.items import GitAction
from topicbus_protocol.messages import AdminRequest
from topicbus_shared.base.errors import ConfigError, Rejected
from topicbus_shared.base.text import plural
from topicbus_shared.base.times import parse_when
from topicbus_shared.db.transaction import Reader, Tx

_COMMAND = re.compile(r"/([A-Za-z0-9_]+)(?:@([A-Za-z0-9_]+))?(?:\s+(.*))?", re.DOTALL)
_MOVE_USAGE = "/move TO hands this workspace's waiting prompts to TO. /move FROM TO works anywhere."
MENU = {
    "stop": "End the running turn",
    "queue": "Show what runs and waits",
    "clear": "Drop the waiting prompts",
    "status": "Show which workspace needs you",
    "diff": "Show what the last turn changed; /diff session for all",
    "undo": "Take back what the last turn changed",
    "settle": "Mark this workspace as done for now",
    "snooze": "Silence it for 1h, or the time that you give",
    "workspace": "Pin, archive or delete it, and more",
    "project": "List, create, update or delete projects",
    "branch": "Serve a new git worktree in a topic of its own",
    "unbranch": "Remove this worktree",
    "new": "Start a new agent session",
    "model": "Choose the agent's model",
    "mode": "Choose how freely the agent acts",
    "sessions": "Resume an earlier session",
    "name": "Set this topic's title, or reset it",
    "move": "Hand the waiting prompts to another workspace",
    "use": "Send the messages held here to a workspace",
    "disconnect": "Stop this workspace's follower",
    "cleanup": "Delete the topics that nothing needs",
    "help": "Show how this works",
}
_HELP = "\n".join(f"/{name} · {what}" for name, what in MENU.items()) + (
    "\n\nEdit a waiting prompt to change it. React with 👍 to move it ahead, or 👎 to skip it."
    "\nAny other /command goes to the agent."
)


class ParsedCommand(Struct, frozen=True):
    name: str
    addressee: str  # The bot that it names, if any.
    rest: str

    def is_for(self, username: str) -> bool:
        return self.addressee in ("", username.lower())


class Invocation(Struct, frozen=True):
    """One use of a command."""

    site: LeaderContext
    id: str
    origin: Origin
    workspace_id: str | None  # The one that a prompt written here would go to.
    rest: str

    def binding(self, tx: Tx) -> Binding:
        """With no topic to say so, it records that this message, and so any reply, is that workspace's."""
        has_topics = bot_state.has_topics(tx.db)
        if self.workspace_id is None:
            where = "in a workspace's topic" if has_topics else "in reply to a workspace's message"
            raise Rejected(f"Send this {where}.")
        if not has_topics:
            message_index.record(tx, self.origin.place.chat_id, self.origin.message_id, self.workspace_id)
        return bindings.require(tx.db, self.workspace_id)

    def words(self) -> list[str]:
        try:
            return shlex.split(re.sub("[“”„]", '"', self.rest))  # Phones curl their quotes.
        except ValueError:
            raise Rejected(
                'A quote is not closed. Write a name with spaces or an apostrophe as "Bob\'s app".'
            ) from None


def parse(text: str) -> ParsedCommand | None:
    found = _COMMAND.fullmatch(text)
    return (
        ParsedCommand(found[1].lower(), (found[2] or "").lower(), (found[3] or "").strip()) if found else None
    )


def _directory(db: Reader) -> str:
    lines = [f"{each.letter} · {bindings.label(db, each.workspace_id)}" for each in bindings.live(db)]
    return "\n".join(lines) or dashboard_view.NO_WORKSPACE


def _help(tx: Tx, call: Invocation) -> None:
    how = "Each workspace has its own topic. Write there to prompt its agent."
    if not bot_state.has_topics(tx.db):
        how = "Reply to a workspace's message to prompt its agent, or pick one with /use."
    outbox.reply(tx, call.origin, f"{how}\n\n{_directory(tx.db)}\n\n{_HELP}")


def _status(tx: Tx, call: Invocation) -> None:
    text, buttons = dashboard_view.dashboard(dashboard_view.standings(tx.db, tx.now))
    outbox.tell(tx, call.origin.place, text, reply_to=call.origin, buttons=buttons)


def _orderer(verb: str) -> Callable[[Tx, Invocation], None]:
    """For the workspace of this topic, or the one that is named. After /snooze comes a time."""

    def handle(tx: Tx, call: Invocation) -> None:
        named, until = ("", call.rest) if verb == "snooze" else (call.rest, "")
        target = named or call.binding(tx).workspace_id
        order = AdminRequest(call.id, "workspace", verb, target, {"until": until} if until else {})
        admin_menus.give(tx, call.site.settings, call.origin, order)

    return handle


def _workspace(tx: Tx, call: Invocation) -> None:
    words = call.words()
    if words == ["list"]:
        _status(tx, call)
    elif len(words) == 1 and words[0].lower() not in admin.VERBS["workspace"]:
        admin_menus.show_card(tx, call.origin.place, find_workspace(tx.db, words[0]).id)
    elif not call.rest and call.workspace_id is not None:
        admin_menus.show_card(tx, call.origin.place, call.workspace_id)
    else:
        if call.workspace_id and words[0] != "create" and not _names_one(words, tx.now):
            words.insert(1, call.workspace_id)
        admin_menus.give(tx, call.site.settings, call.origin, admin_menus.parse(call.id, "workspace", words))


def _names_one(words: list[str], now: float) -> bool:
    """Whether a workspace's name follows the verb, and not a field or a time."""
    if words[0].lower() == "snooze":
        with contextlib.suppress(ConfigError):
            parse_when(" ".join(words[1:]), now)
            return False
    return len(words) > 1 and "=" not in words[1]


def _project(tx: Tx, call: Invocation) -> None:
    if call.rest in ("", "list"):
        admin_menus.list_projects(tx, call.origin)
    else:
        admin_menus.give(
            tx, call.site.settings, call.origin, admin_menus.parse(call.id, "project", call.words())
        )


def _errand(what: str) -> Callable[[Tx, Invocation], None]:
    return lambda tx, call: git_actions.request(tx, call.binding(tx).workspace_id, GitAction(what, call.rest))


def _queue(tx: Tx, call: Invocation) -> None:
    text, buttons = queue_control.describe(tx.db, call.binding(tx).workspace_id)
    outbox.tell(tx, call.origin.place, text, reply_to=call.origin, buttons=buttons)


def _stop(tx: Tx, call: Invocation) -> None:
    queue_control.stop(tx, call.binding(tx).workspace_id)


def _clear(tx: Tx, call: Invocation) -> None:
    queue_control.clear(tx, call.binding(tx).workspace_id)


def _tuner(what: str) -> Callable[[Tx, Invocation], None]:
    def handle(tx: Tx, call: Invocation) -> None:
        value = call.rest if call.rest and what != "session" else None
        agent_options.request(tx, call.binding(tx).workspace_id, what, value)

    return handle


def _move(tx: Tx, call: Invocation) -> None:
    names = call.words()
    if len(names) == 1:
        names.insert(0, call.binding(tx).letter)
    if len(names) != 2:
        raise Rejected(f"{_MOVE_USAGE}\n\n{_directory(tx.db)}")
    handoff.begin(tx, call.site.home, call.id, *names)
    donor = bindings.resolve(tx.db, names[0])
    if donor.workspace_id != call.workspace_id and bot_state.has_topics(tx.db):
        outbox.reply(tx, call.origin, f"Asked. The result will be in the topic {donor.title}.")


def _new(tx: Tx, call: Invocation) -> None:
    if call.rest:
        raise Rejected("/new takes no text, so nothing was done. Send it alone, and then your prompt.")
    agent_session.request(tx, call.binding(tx).workspace_id, call.id)


def _name(tx: Tx, call: Invocation) -> None:
    workspace_id = call.binding(tx).workspace_id
    if not bot_state.has_topics(tx.db):
        raise Rejected("This chat has no topics, so there is no title to set.")
    admin.result_of(
        tx,
        call.site.settings,
        AdminRequest(call.id, "workspace", "update", workspace_id, {"title": call.rest}),
    )
    wanted = admission.wanted_titles(tx.db, bindings.every(tx.db), call.site.settings.title_style)
    outbox.reply(tx, call.origin, f"This topic is now called “{wanted[workspace_id]}”.")


def _use(tx: Tx, call: Invocation) -> None:
    if not call.rest:
        if target.offer_held(tx, call.origin):
            return
        raise Rejected(f"/use NAME picks a workspace, by name or slot.\n\n{_directory(tx.db)}")
    workspace_id = bindings.resolve(tx.db, call.rest).workspace_id
    place, told = call.origin.place, []
    if unrouted.count(tx.db, place):
        told.append(target.release(tx, place, workspace_id))
        dialogs.close(tx, dialogs.RouteDialog(place), told[0])
    if not bot_state.has_topics(tx.db):
        bot_state.set_default_workspace(tx, workspace_id)
        told.append(f"Messages that reply to nothing now go to {bindings.label(tx.db, workspace_id)}.")
    outbox.reply(tx, call.origin, " ".join(told) or "Nothing is held here. /use alone shows what is held.")


def _disconnect(tx: Tx, call: Invocation) -> None:
    binding = call.binding(tx)
    name = bindings.label(tx.db, binding.workspace_id)
    text = (
        f"Stop the follower of {name}? A running turn is cut short, and only a terminal can start it again."
    )
    goes = "delete the topic" if bot_state.has_topics(tx.db) else "free the slot"
    choices = (
        Button("Disconnect", dialogs.KEEP),
        Button(f"Disconnect and {goes}", dialogs.DELETE, "danger"),
    )
    question = dialogs.DisconnectDialog(binding.workspace_id, binding.revision)
    dialogs.ask(tx, call.origin, question, text, (*choices, dialogs.CANCEL_BUTTON))


def _cleanup(tx: Tx, call: Invocation) -> None:
    review = cleanup.review(tx, call.site.home)
    if not review.candidates:
        raise Rejected(
            "\n".join(["Nothing can be deleted now.", *map(cleanup.describe_cleanup_entry, review.kept)])
        )
    count = plural(len(review.candidates), "topic" if bot_state.has_topics(tx.db) else "workspace")
    lines = [
        f"No longer needed, {count}:",
        *map(cleanup.describe_cleanup_entry, review.candidates),
        "",
        "Transcripts stay on disk.",
    ]
    choices = (Button(f"Delete {count}", dialogs.DELETE, "danger"), dialogs.CANCEL_BUTTON)
    dialogs.ask(
        tx, call.origin, dialogs.CleanupDialog(review.id, call.origin.place), "\n".join(lines), choices
    )


HANDLERS: dict[str, Callable[[Tx, Invocation], None]] = {
    "start": _help,
    "help": _help,
    "status": _status,
    "queue": _queue,
    "stop": _stop,
    "clear": _clear,
    "model": _tuner("model"),
    "mode": _tuner("mode"),
    "sessions": _tuner("session"),
    "move": _move,
    "new": _new,
    "name": _name,
    "use": _use,
    "disconnect": _disconnect,
    "cleanup": _cleanup,
    "workspace": _workspace,
    "project": _project,
    **{what: _errand(what) for what in ("diff", "undo", "branch", "unbranch")},
    **{verb: _orderer(verb) for verb in admin.VERBS["workspace"] if verb not in ("create", "update")},
}
