"""What each slash command does. `slash_commands.py` has their table."""

import contextlib
import re
import shlex
from collections.abc import Callable

from msgspec import Struct

from topicbus_leader.chat import (
    admin_menus,
    dashboard_view,
    digest_command,
    history_view,
    open_menu,
    queue_view,
    race_command,
    reply_input,
    run_command,
    status_replies,
    target,
)
from topicbus_leader.model.address import Origin
from topicbus_leader.model.context import LeaderContext
from topicbus_leader.model.user_message import UserMessage
from topicbus_leader.render.text import Text
from topicbus_leader.store import (
    bindings,
    bot_state,
    dialogs,
    lookup,
    message_index,
    outbox,
    records,
    supervisors,
    unrouted,
)
from topicbus_leader.store.bindings import Binding
from topicbus_leader.store.outbox import Button
from topicbus_leader.topics import cleanup
from topicbus_leader.turns import (
    agent_options,
    agent_session,
    desk_visits,
    git_actions,
    handoff,
    queue_control,
    queue_list,
)
from topicbus_leader.workspaces import admin, admission
from topicbus_protocol.items import GitAction
from topicbus_protocol.messages import AdminRequest
from topicbus_shared.base.errors import ConfigError, Rejected
from topicbus_shared.base.text import plural
from topicbus_shared.base.times import parse_when
from topicbus_shared.db.transaction import Reader, Tx

_MAX_NAME_WORDS = 20
_MOVE_USAGE = "/move TO hands this workspace's waiting prompts to TO. /move FROM TO works anywhere."


class Invocation(Struct, frozen=True):
    """One use of a slash command."""

    context: LeaderContext
    id: str  # The same if the update is routed again.
    origin: Origin
    workspace_id: str | None  # The workspace that a prompt written here would go to.
    argument: str
    formatted: Text | None = None  # The argument with its formatting, if it came from Telegram.
    sent_at: float = 0.0  # By Telegram's clock, likewise.
    as_prompt: Callable[[Text], str] | None = (
        None  # Words a part of it for the agent, with its quote, likewise.
    )

    @property
    def name(self) -> str:
        """The argument, as a workspace's name."""
        return reply_input.unquoted(self.argument)

    def named_binding(self, tx: Tx, command: str) -> Binding:
        """Finds the workspace that the argument names. In a topic, other words are ignored: `/stop now`."""
        if self.name and (self.workspace_id is None or lookup.bindings_named(tx.db, self.name)):
            return lookup.find_binding(tx.db, self.name)
        return self.binding(tx, f"/{command} NAME")

    def binding(self, tx: Tx, usage: str = "") -> Binding:
        """Finds the workspace that the command was sent to. Raises `Rejected` if it was sent outside any.

        `usage` says how the command can name a workspace instead.
        """
        has_topics = bot_state.has_topics(tx.db)
        if self.workspace_id is None:
            where = "in a workspace's topic" if has_topics else "in reply to a workspace's message"
            named = usage and f" Or name one: {usage}.\n\n{list_workspaces(tx.db)}"
            raise Rejected(f"Send this {where}.{named}")
        if not has_topics:  # A reply to this message, or to its answer, must go to the same workspace.
            message_index.record(tx, self.origin.place.chat_id, self.origin.message_id, self.workspace_id)
        return bindings.require(tx.db, self.workspace_id)

    def words(self) -> list[str]:
        try:
            return shlex.split(re.sub("[“”„]", '"', self.argument))  # Phones curl their quotes.
        except ValueError:
            raise Rejected(
                'A quote is not closed. Write a name with spaces or an apostrophe as "Bob\'s app".'
            ) from None


CommandHandler = Callable[[Tx, Invocation], None]


def list_workspaces(db: Reader) -> str:
    lines = [f"{binding.slot_label} · {lookup.shown_name(db, binding)}" for binding in bindings.live(db)]
    return "\n".join(lines) or dashboard_view.NO_WORKSPACE


def on_status(tx: Tx, call: Invocation) -> None:
    is_named = call.name and lookup.bindings_named(tx.db, call.name)
    if is_named or (call.workspace_id and bindings.get_live(tx.db, call.workspace_id)):
        status_replies.request(tx, call.origin, call.named_binding(tx, "status").workspace_id)
    else:
        status_replies.reply(tx, call.origin, None)


def on_open(tx: Tx, call: Invocation) -> None:
    open_menu.request_search(tx, call.id, call.origin, call.argument)


def for_admin_verb(verb: str) -> CommandHandler:
    """Makes the handler that applies this verb to the workspace that is named, or else to this topic's."""

    def run(tx: Tx, call: Invocation) -> None:
        workspace = call.name or call.binding(tx, f"/{verb} NAME").workspace_id
        request = AdminRequest(call.id, "workspace", verb, workspace)
        admin_menus.run_typed(tx, call.context.settings, call.origin, request)

    return run


def on_snooze(tx: Tx, call: Invocation) -> None:
    name, until = _split_name_and_time(tx, call)
    workspace = name or call.binding(tx, "/snooze NAME, or /snooze NAME 2h").workspace_id
    request = AdminRequest(call.id, "workspace", "snooze", workspace, {"until": until} if until else {})
    admin_menus.run_typed(tx, call.context.settings, call.origin, request)


def _split_name_and_time(tx: Tx, call: Invocation) -> tuple[str, str]:
    """Reads `[NAME] [WHEN]`. Both may have spaces, so the longest known name is taken."""
    if call.workspace_id is not None and _is_time(call.argument, tx.now):
        return "", call.argument
    words = call.argument.split()
    for length in range(min(len(words), _MAX_NAME_WORDS), 0, -1):
        if lookup.bindings_named(tx.db, name := reply_input.unquoted(" ".join(words[:length]))):
            return name, " ".join(words[length:])
    if call.workspace_id is None and words and not _is_time(call.argument, tx.now):
        return words[0], " ".join(words[1:])  # Its refusal lists the names.
    return "", call.argument


def _is_time(text: str, now: float) -> bool:
    with contextlib.suppress(ConfigError):
        parse_when(text, now)
        return True
    return False


def on_workspace(tx: Tx, call: Invocation) -> None:
    words = call.words()
    if words == ["list"]:
        status_replies.reply(tx, call.origin, None)
    elif len(words) == 1 and words[0].lower() not in admin.VERBS["workspace"]:
        admin_menus.show_workspace_card(tx, call.origin.place, lookup.find_workspace(tx.db, words[0]).id)
    elif not call.argument and call.workspace_id is not None:
        admin_menus.show_workspace_card(tx, call.origin.place, call.workspace_id)
    else:
        if call.workspace_id and words[0] != "create" and not _names_a_workspace(words, tx.now):
            words.insert(1, call.workspace_id)
        admin_menus.run_typed(
            tx, call.context.settings, call.origin, admin_menus.parse(call.id, "workspace", words)
        )


def _names_a_workspace(words: list[str], now: float) -> bool:
    """Checks that the verb is followed by a workspace's name, and not by a field or a time."""
    if words[0].lower() == "snooze" and _is_time(" ".join(words[1:]), now):
        return False
    return len(words) > 1 and "=" not in words[1]


def on_project(tx: Tx, call: Invocation) -> None:
    if call.argument in ("", "list"):
        admin_menus.list_projects(tx, call.origin)
    else:
        request = admin_menus.parse(call.id, "project", call.words())
        admin_menus.run_typed(tx, call.context.settings, call.origin, request)


def for_git_action(action: str) -> CommandHandler:
    return lambda tx, call: git_actions.request(
        tx, call.binding(tx).workspace_id, GitAction(action, call.argument)
    )


def on_run(tx: Tx, call: Invocation) -> None:
    words = call.formatted or Text(call.argument)
    run_command.request(tx, call.binding(tx).workspace_id, words, call.sent_at)


def on_queue(tx: Tx, call: Invocation) -> None:
    queue_list.post(tx, call.origin, call.named_binding(tx, "queue").workspace_id)


def on_history(tx: Tx, call: Invocation) -> None:
    if call.workspace_id is None and call.argument:
        name, *words = call.argument.split(maxsplit=1)
        history_view.post(tx, call.origin, lookup.find_workspace(tx.db, name).id, "".join(words))
    else:
        history_view.post(tx, call.origin, call.binding(tx, "/history NAME").workspace_id, call.argument)


def on_digest(tx: Tx, call: Invocation) -> None:
    digest_command.run(tx, call.id, call.origin, call.argument)


def on_steer(tx: Tx, call: Invocation) -> None:
    workspace_id = call.binding(tx).workspace_id
    if not call.argument:
        raise Rejected("/steer TEXT hands TEXT to the running turn at once. Write it in the same message.")
    target.steer(tx, workspace_id, UserMessage(call.id, call.argument, call.origin))


def on_race(tx: Tx, call: Invocation) -> None:
    """In the chat, `user_input.py` takes a /race that has words, since more of them may follow."""
    workspace_id = call.binding(tx).workspace_id
    if not call.argument:
        race_command.show_cards(tx, workspace_id)
        return
    heading, words = race_command.read(Text(f"/race {call.argument}"), call.context.settings)
    race_command.start(tx, workspace_id, UserMessage(call.id, words.text, call.origin, race=heading))


def on_stop(tx: Tx, call: Invocation) -> None:
    binding = call.named_binding(tx, "stop")
    queue_control.stop(tx, binding.workspace_id)
    if binding.workspace_id != call.workspace_id and bot_state.has_topics(tx.db):  # The result goes there.
        outbox.reply(tx, call.origin, f"Asked {lookup.shown_name(tx.db, binding)} to stop.")


def on_clear(tx: Tx, call: Invocation) -> None:
    queue_view.ask_to_clear(tx, call.origin, call.named_binding(tx, "clear"))


def for_agent_option(kind: str) -> CommandHandler:
    return lambda tx, call: agent_options.request(
        tx, call.binding(tx).workspace_id, kind, call.argument or None
    )


def on_sessions(tx: Tx, call: Invocation) -> None:
    agent_options.request(tx, call.binding(tx).workspace_id, agent_options.SESSION, None)


def on_desk(tx: Tx, call: Invocation) -> None:
    outbox.reply(tx, call.origin, *desk_visits.describe(tx.db, call.named_binding(tx, "desk").workspace_id))


def on_move(tx: Tx, call: Invocation) -> None:
    names = call.words()
    if len(names) == 1:
        names.insert(0, call.binding(tx).slot_label)
    if len(names) != 2:
        raise Rejected(f"{_MOVE_USAGE}\n\n{list_workspaces(tx.db)}")
    handoff.begin(tx, call.context.home, call.id, *names)
    source = lookup.find_binding(tx.db, names[0])
    if source.workspace_id != call.workspace_id and bot_state.has_topics(tx.db):
        outbox.reply(tx, call.origin, f"Move requested. The result will be in the topic {source.title}.")


def on_new(tx: Tx, call: Invocation) -> None:
    if call.argument:
        raise Rejected("/new takes no text, so nothing was done. Send it alone, and then your prompt.")
    agent_session.request_replacement(tx, call.binding(tx).workspace_id, call.id)


def on_name(tx: Tx, call: Invocation) -> None:
    workspace_id, settings = call.binding(tx).workspace_id, call.context.settings
    if not bot_state.has_topics(tx.db):
        raise Rejected("This chat has no topics, so there is no title to set.")
    admin.execute_or_raise(
        tx, settings, AdminRequest(call.id, "workspace", "update", workspace_id, {"title": call.argument})
    )
    title = admission.wanted_titles(tx.db, bindings.every(tx.db), settings.title_style)[workspace_id]
    outbox.reply(tx, call.origin, f"This topic is now called “{title}”.")


def on_use(tx: Tx, call: Invocation) -> None:
    if not call.argument:
        if target.offer_unrouted(tx, call.origin):
            return
        raise Rejected(f"/use NAME picks a workspace, by name or slot.\n\n{list_workspaces(tx.db)}")
    workspace_id = lookup.find_binding(tx.db, call.name).workspace_id
    place, results = call.origin.place, []
    if unrouted.count(tx.db, place):
        results.append(target.send_unrouted(tx, place, workspace_id))
        dialogs.close(tx, dialogs.RouteDialog(place), results[0])
    if not bot_state.has_topics(tx.db):
        bot_state.set_default_workspace(tx, workspace_id)
        results.append(f"Messages that reply to nothing now go to {records.name_of(tx.db, workspace_id)}.")
    outbox.reply(tx, call.origin, " ".join(results) or "Nothing is held here. /use alone shows what is held.")


def on_disconnect(tx: Tx, call: Invocation) -> None:
    binding = call.named_binding(tx, "disconnect")
    name = lookup.shown_name(tx.db, binding)
    is_kept = supervisors.keeper_of(tx.db, binding.workspace_id)
    later = "it stays stopped until you /open it" if is_kept else "only a terminal can start it again"
    text = f"Stop the follower of {name}? A running turn is cut short, and {later}."
    removal = "delete the topic" if bot_state.has_topics(tx.db) else "free the slot"
    choices = (
        Button("Disconnect", dialogs.KEEP),
        Button(f"Disconnect and {removal}", dialogs.DELETE, "danger"),
        dialogs.CANCEL_BUTTON,
    )
    dialogs.ask_in_reply(
        tx, call.origin, dialogs.DisconnectDialog(binding.workspace_id, binding.revision), text, choices
    )


def on_cleanup(tx: Tx, call: Invocation) -> None:
    review = cleanup.review(tx, call.context.home, for_chat=True)
    if not review.candidates:
        raise Rejected(
            "\n".join(["Nothing can be deleted now.", *map(cleanup.describe_cleanup_entry, review.kept)])
        )
    count = plural(len(review.candidates), "topic" if bot_state.has_topics(tx.db) else "workspace")
    listed = "\n".join(map(cleanup.describe_cleanup_entry, review.candidates))
    text = f"No longer needed, {count}:\n{listed}\n\nTranscripts stay on disk."
    choices = (Button(f"Delete {count}", dialogs.DELETE, "danger"), dialogs.CANCEL_BUTTON)
    dialogs.ask_in_reply(tx, call.origin, dialogs.CleanupDialog(review.id, call.origin.place), text, choices)
