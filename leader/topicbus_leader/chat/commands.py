"""The bot's own slash commands. Any other text, slash or not, is a prompt."""

import re
import shlex

from msgspec import Struct

from topicbus_leader.telegram import outbox
from topicbus_leader.telegram.places import Origin
from topicbus_leader.telegram.text import Text, styled
from topicbus_leader.workspaces import bindings, moves
from topicbus_shared.database import Reader, Tx
from topicbus_shared.errors import Rejected
from topicbus_shared.paths import Home

NAMES = ("start", "help", "move")

_COMMAND = re.compile(r"/([A-Za-z0-9_]+)(?:@([A-Za-z0-9_]+))?(?:\s+(.*))?", re.DOTALL)
_MOVE_USAGE = "/move TO hands this topic's waiting prompts to the workspace TO. /move FROM TO works anywhere."


class Command(Struct, frozen=True):
    name: str
    addressee: str  # The bot that it names, if any.
    rest: str


def parse(text: str) -> Command | None:
    found = _COMMAND.fullmatch(text)
    return Command(found[1].lower(), (found[2] or "").lower(), found[3] or "") if found else None


def run(tx: Tx, home: Home, command: Command, command_id: str, origin: Origin) -> None:
    try:
        with tx.attempt():
            if command.name == "move":
                _move(tx, home, command, command_id, origin)
            else:
                text = Text("Each workspace has its own topic. Write there to prompt its agent.\n\n")
                outbox.reply(tx, origin, text + directory(tx.db) + f"\n\n{_MOVE_USAGE}")
    except Rejected as refusal:
        outbox.reply(tx, origin, str(refusal))


def directory(db: Reader) -> Text:
    if every := bindings.every(db):
        return Text("\n".join(f"{binding.letter} · {binding.title}" for binding in every))
    return Text("There is no workspace yet. Run ") + styled("code", "topicbus follow") + " in a directory."


def _move(tx: Tx, home: Home, command: Command, move_id: str, origin: Origin) -> None:
    try:
        names = shlex.split(re.sub("[“”„]", '"', command.rest))  # Phones curl their quotes.
    except ValueError:
        names = []
    here = bindings.owner_of(tx.db, origin.place)
    if len(names) == 1 and here:
        names.insert(0, bindings.require(tx.db, here).letter)
    if len(names) != 2:
        outbox.reply(tx, origin, Text(f"{_MOVE_USAGE}\n\n") + directory(tx.db))
        return
    moves.begin(tx, home, move_id, *names)
    donor = bindings.resolve(tx.db, names[0])
    if donor.workspace_id != here:
        outbox.reply(tx, origin, f"Asked. The result will be in the topic {donor.title}.")
