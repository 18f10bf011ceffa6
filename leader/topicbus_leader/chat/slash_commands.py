"""Reads the bot's own slash commands. The table at the end makes the menu, /help and the dispatch.

Any other text, with a slash or not, is a prompt.
"""

import re
from typing import NamedTuple

from msgspec import Struct

from topicbus_leader.chat import schedule_command, spend_command
from topicbus_leader.chat import slash_handlers as handlers
from topicbus_leader.chat.slash_handlers import CommandHandler
from topicbus_leader.chat.slash_handlers import Invocation as Invocation
from topicbus_leader.render.notice import notice
from topicbus_leader.render.text import Text, styled
from topicbus_leader.store import bot_state, followers, outbox
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import excerpt
from topicbus_shared.db.transaction import Reader, Tx

_SYNTAX = re.compile(r"/([A-Za-z0-9_]+)(?:@([A-Za-z0-9_]+))?(?:\s+(.*))?", re.DOTALL)
_ESCAPED = re.compile(r"//[A-Za-z][\w:-]*(?!\S)")
_EXAMPLES = (
    "Some take more words:\n"
    "/diff 3, /diff session, /undo 3\n"
    "/schedule tomorrow 9:00 TEXT\n"
    "/digest every day 8:00\n"
    "/race claude codex: TEXT\n"
    "/snooze 2h"
)
_GESTURES = (
    "Edit a waiting prompt to change it. React with 👍 to move it ahead, or 👎 to skip it.\n"
    "Any other /command goes to the agent. //name always does, as /name."
)


class ParsedCommand(Struct, frozen=True):
    name: str
    bot_name: str  # The part after an @, if there is one.
    argument: str

    def is_for(self, username: str) -> bool:
        return self.bot_name in ("", username.lower())


class SlashCommand(NamedTuple):
    summary: str  # With the command's name, it must fit one line on a phone.
    run: CommandHandler


def parse(text: str) -> ParsedCommand | None:
    found = _SYNTAX.fullmatch(text)
    return (
        ParsedCommand(found[1].lower(), (found[2] or "").lower(), (found[3] or "").strip()) if found else None
    )


def parse_own_command(text: str, username: str = "") -> ParsedCommand | None:
    """Parses a command of the table, unless it is addressed to another bot."""
    parsed = parse(text)
    return parsed if parsed and parsed.name in COMMANDS and parsed.is_for(username) else None


def unescape(text: str) -> str | None:
    """Reads `//name` as the agent's own `/name`. Returns None for other text, such as `// a comment`."""
    return text[1:] if _ESCAPED.match(text) else None


def menu() -> list[dict[str, str]]:
    """Lists the commands as setMyCommands takes them."""
    return [{"command": name, "description": command.summary} for name, command in COMMANDS.items()]


def _help(tx: Tx, call: Invocation) -> None:
    how = "Each workspace has its own topic. Write there to prompt its agent."
    if not bot_state.has_topics(tx.db):
        how = "Reply to a workspace's message to prompt its agent, or pick one with /use."
    text = notice(f"{how}\n\n{handlers.list_workspaces(tx.db)}")
    for heading, group in _GROUPS.items():
        lines = "\n".join(f"/{name} · {command.summary}" for name, command in group.items())
        text += Text("\n\n") + styled("bold", heading) + "\n"
        text += styled("expandable_blockquote", lines) if heading == _FOLDED else lines
    text += "\n\n".join(["", *filter(None, [_EXAMPLES, _GESTURES, _list_agent_commands(tx.db, call)])])
    outbox.reply(tx, call.origin, text)


def _list_agent_commands(db: Reader, call: Invocation) -> str:
    process = followers.get(db, call.workspace_id).process if call.workspace_id else None
    lines = [
        f"{'//' if command.id.lower() in COMMANDS else '/'}{command.id} · {excerpt(command.name)}"
        for command in (process.commands if process else ())
    ]
    return "\n".join(["The agent's own commands:", *lines]) if lines else ""


def _schedule(tx: Tx, call: Invocation) -> None:
    """Runs /schedule. It is here because its text may be a command, which only this table can tell."""

    def as_prompt(words: Text) -> str:
        if command := parse_own_command(words.text, bot_state.username(tx.db)):
            raise Rejected(
                f"A schedule prompts the agent, so it cannot run the bot's /{command.name}. "
                f"For the agent's own, write //{command.name}. For a digest, send /digest WHEN."
            )
        if call.as_prompt is None or parse(words.text) or unescape(words.text):
            return unescape(words.text) or words.text
        return call.as_prompt(words)

    if schedule_command.manage(tx, call.id, call.origin, call.workspace_id, call.argument):
        return
    words = call.formatted or Text(call.argument)
    if call.workspace_id is None and (named := schedule_command.split_name(tx.db, words)):
        workspace_id, words = named
    else:
        workspace_id = call.binding(tx, "/schedule NAME WHEN TEXT").workspace_id
    schedule_command.add(tx, call.id, call.origin, workspace_id, words, as_prompt)


_FOLDED = "Tidying up"  # /help shows only its first lines, until it is tapped.
_GROUPS = {
    "Every day": {
        "status": SlashCommand("Show how things stand", handlers.on_status),
        "stop": SlashCommand("End the running turn or command", handlers.on_stop),
        "steer": SlashCommand("Add to the running turn now", handlers.on_steer),
        "diff": SlashCommand("Show the last turn's changes", handlers.for_git_action("diff")),
        "undo": SlashCommand("Take back the last turn's changes", handlers.for_git_action("undo")),
        "check": SlashCommand("Run the tests or other check", handlers.for_git_action("check")),
        "ship": SlashCommand("Commit, push, open a pull request", handlers.for_git_action("ship")),
        "run": SlashCommand("Run a shell command", handlers.on_run),
        "queue": SlashCommand("Show what runs and waits", handlers.on_queue),
        "clear": SlashCommand("Drop the waiting prompts", handlers.on_clear),
        "schedule": SlashCommand("Queue a prompt for later", _schedule),
        "open": SlashCommand("Start an agent in a repository", handlers.on_open),
        "history": SlashCommand("Show or search past turns", handlers.on_history),
        "digest": SlashCommand("Sum up what has happened", handlers.on_digest),
        "help": SlashCommand("Show how this works", _help),
    },
    "The agent": {
        "new": SlashCommand("Start a new session", handlers.on_new),
        "model": SlashCommand("Choose the model", handlers.for_agent_option("model")),
        "effort": SlashCommand("Choose how hard it thinks", handlers.for_agent_option("effort")),
        "mode": SlashCommand("Choose how freely the agent acts", handlers.for_agent_option("mode")),
        "sessions": SlashCommand("Resume an earlier session", handlers.on_sessions),
        "spend": SlashCommand("Show tokens and cost", spend_command.on_spend),
        "desk": SlashCommand("Go on in a terminal", handlers.on_desk),
        "resume": SlashCommand("End a pause", handlers.for_admin_verb("resume")),
    },
    "Side by side": {
        "race": SlashCommand("Give one prompt to several agents", handlers.on_race),
        "branch": SlashCommand("Make a worktree with a topic", handlers.for_git_action("branch")),
        "merge": SlashCommand("Merge this worktree back", handlers.for_git_action("merge")),
        "unbranch": SlashCommand("Remove this worktree", handlers.for_git_action("unbranch")),
    },
    _FOLDED: {
        "workspace": SlashCommand("Manage this workspace", handlers.on_workspace),
        "settle": SlashCommand("Mark this workspace as done", handlers.for_admin_verb("settle")),
        "unsettle": SlashCommand("Make this workspace active", handlers.for_admin_verb("unsettle")),
        "snooze": SlashCommand("Silence this workspace a while", handlers.on_snooze),
        "wake": SlashCommand("End this workspace's snooze", handlers.for_admin_verb("wake")),
        "pin": SlashCommand("List this workspace first", handlers.for_admin_verb("pin")),
        "unpin": SlashCommand("Unpin this workspace", handlers.for_admin_verb("unpin")),
        "name": SlashCommand("Set or reset this topic's title", handlers.on_name),
        "project": SlashCommand("List or change projects", handlers.on_project),
        "move": SlashCommand("Hand over the waiting prompts", handlers.on_move),
        "use": SlashCommand("Pick where held messages go", handlers.on_use),
        "archive": SlashCommand("Hide and halt this workspace", handlers.for_admin_verb("archive")),
        "unarchive": SlashCommand("Bring a workspace back", handlers.for_admin_verb("unarchive")),
        "delete": SlashCommand("Delete workspace and topic", handlers.for_admin_verb("delete")),
        "disconnect": SlashCommand("Stop the follower", handlers.on_disconnect),
        "cleanup": SlashCommand("Delete unneeded topics", handlers.on_cleanup),
        "start": SlashCommand("The same as /help", _help),
    },
}
COMMANDS = {name: command for group in _GROUPS.values() for name, command in group.items()}
