"""A user's message, read and ready to become a prompt."""

import re

from msgspec import Struct, field

from topicbus_leader.model.address import Origin
from topicbus_protocol.items import PromptFile
from topicbus_shared.base.text import excerpt

CONTINUE_PREFACE = (
    "Your last turn was cut short. Check what is already done, do not repeat it, and finish this request:\n\n"
)

_SENDER_LINE = re.compile(r"\AFrom [^\n]*(?:@\w+|user \d+)\)?:\n")  # As `prompt_text.sender_line` writes it.


class RaceHeading(Struct, frozen=True):
    """What came before the prompt in /race. It is judged only once the whole prompt has arrived."""

    agents: tuple[str, ...]
    max_slots: int  # The setting, as it was when the first part came.
    objection: str = ""  # Why the agents are only a guess.


class UserMessage(Struct, frozen=True):
    id: str  # It becomes the turn's id.
    text: str
    origin: Origin
    files: tuple[PromptFile, ...] = ()
    # The Telegram ids of the later parts, if it was joined from several messages.
    later_message_ids: tuple[int, ...] = field(name="also", default=())
    # The approval that it replies to. It becomes a prompt only if that approval has closed.
    approval_id: str | None = field(name="answers", default=None)
    race: RaceHeading | None = None  # Set if it is the prompt of a race.
    steers: bool = False  # It is for the running turn.


def without_sender(text: str) -> str:
    """Drops the line that tells the agent who speaks, since the chat quotes only the user's words."""
    return _SENDER_LINE.sub("", text)


def prompt_excerpt(text: str) -> str:
    return excerpt(without_sender(text))
