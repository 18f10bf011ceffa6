"""/race as people type it: the agents' names, a colon, and then the prompt."""

import re

from msgspec.structs import replace

from topicbus_leader.model.race import MAX_ENTRANTS, RaceRequest
from topicbus_leader.model.user_message import RaceHeading, UserMessage
from topicbus_leader.render.text import Text
from topicbus_leader.store import dialogs, races
from topicbus_leader.turns.races import race_card, race_start
from topicbus_shared.base.errors import Rejected
from topicbus_shared.config.settings import AGENTS, Settings
from topicbus_shared.db.transaction import Tx

NAME = "race"

_HEADING = re.compile(r"([^:：\n]{0,200})\s*[:：](?!//)\s*")  # The colon of a web address ends no heading.
_WORD = re.compile(r"[^\s,;&+/|]+")
_JOINING_WORDS = ("vs", "v", "versus", "against", "and", "or")
_PUNCTUATION = ".!\"'“”@"
_NO_COLON = "Put a colon after the agents, as in /race claude codex: TEXT."


def names_in(words: str) -> tuple[str, ...]:
    names = (word.strip(_PUNCTUATION).lower() for word in _WORD.findall(words))
    return tuple(name for name in names if name and name not in _JOINING_WORDS)


def read(command: Text, settings: Settings) -> tuple[RaceHeading, Text]:
    """Splits a whole /race command into its heading and its prompt."""
    argument = "".join(command.text.split(maxsplit=1)[1:])
    heading, text_start = _split(argument, settings)
    return heading, command.cut(len(command.text) - len(argument) + text_start, len(command.text))


def start(tx: Tx, workspace_id: str | None, message: UserMessage) -> None:
    """Asks for the race that a whole message describes."""
    assert message.race is not None
    if workspace_id is None:
        raise Rejected("Send /race to the workspace whose files the agents should start from.")
    asked = RaceRequest(workspace_id, message.race.agents, replace(message, race=None))
    race_start.request(tx, message.race.max_slots, asked, objection=message.race.objection)


def show_cards(tx: Tx, workspace_id: str) -> None:
    """Answers /race alone: the workspace's open races get new cards, with new numbers."""
    if not (open_races := races.begun_in(tx.db, workspace_id)):
        raise Rejected(race_start.USAGE)
    for race in open_races:
        entrants = tuple(replace(e, needs_measuring=e.outcome is not None) for e in race.entrants)
        races.save(tx, race_card.move_down(tx, replace(race, entrants=entrants)))


def take_reply(
    tx: Tx, settings: Settings, dialog: dialogs.RaceRetryDialog, reply: UserMessage, text: str | None
) -> None:
    if text is None:
        raise Rejected("Reply with the agents' names, in text. Nothing was done.")
    agents = names_in(text[:200].strip().rstrip(":"))
    race_start.try_with_agents(tx, settings.max_slots, dialog, agents, reply.origin)


def _split(argument: str, settings: Settings) -> tuple[RaceHeading, int]:
    """Finds the agents, and where the prompt begins. With no colon, known names at the start are a guess."""
    known = {*AGENTS, *settings.agent_names}
    if found := _HEADING.match(argument):
        names = names_in(found[1])
        if len(names) <= MAX_ENTRANTS or known.issuperset(names):  # Else the colon is the prompt's own.
            return RaceHeading(names, settings.max_slots), found.end()
    start = 0
    for word in _WORD.finditer(argument[:200]):
        start = word.start()
        if not known.issuperset(names_in(word[0])):
            break
    else:
        start = min(len(argument), 200)
    names = names_in(argument[:start])
    return RaceHeading(names, settings.max_slots, _NO_COLON), start if names else 0
