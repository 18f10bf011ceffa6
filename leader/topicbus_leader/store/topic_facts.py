"""The chat facts that tell a deleted topic from one that Telegram only fails to find."""

import msgspec
from msgspec import Struct

from topicbus_leader.model.address import Place
from topicbus_leader.store import chat_facts
from topicbus_shared.db.transaction import Reader, Tx

_DOUBTS = "topic doubts"
_PROBING_STOPPED = "probing stopped"


class Doubts(Struct, frozen=True):
    """What is unsettled about a chat's topics."""

    refused_since: dict[int, float] = {}  # By thread id, until a message arrives in that topic.
    user_was_told: bool = False
    # The workspace whose topic was last found gone, and when, until a message arrives in any topic.
    last_replaced: tuple[str, float] | None = None


def doubts(db: Reader, chat_id: int) -> Doubts:
    stored = chat_facts.get(db, chat_id, _DOUBTS)
    return msgspec.json.decode(stored, type=Doubts) if stored else Doubts()


def save_doubts(tx: Tx, chat_id: int, current: Doubts) -> None:
    if current == Doubts():
        chat_facts.forget(tx, chat_id, _DOUBTS)
    else:
        chat_facts.put(tx, chat_id, _DOUBTS, msgspec.json.encode(current).decode())


def is_probing_stopped(db: Reader, chat_id: int) -> bool:
    return chat_facts.get(db, chat_id, _PROBING_STOPPED) is not None


def stop_probing(tx: Tx, chat_id: int) -> bool:
    """Stops it for good. Returns whether that is a change."""
    return chat_facts.put(tx, chat_id, _PROBING_STOPPED)


def plain_message(db: Reader, place: Place) -> int | None:
    """Finds the id of the bot's last message in the topic that has no buttons, and will get none."""
    stored = chat_facts.get(db, place.chat_id, _plain_message_fact(place))
    return int(stored) if stored else None


def record_plain_message(tx: Tx, place: Place, message_id: int) -> None:
    chat_facts.put(tx, place.chat_id, _plain_message_fact(place), str(message_id))


def forget_plain_message(tx: Tx, place: Place) -> None:
    chat_facts.forget(tx, place.chat_id, _plain_message_fact(place))


def _plain_message_fact(place: Place) -> str:
    return f"plain message {place.thread_id}"
