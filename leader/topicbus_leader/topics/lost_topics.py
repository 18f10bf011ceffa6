"""When a topic counts as deleted, so that its workspace gets another.

No update reports a deletion, and no one answer of Telegram's proves it: it has said "message thread not
found" of topics that existed. Giving up a live topic splits the user's conversation, so:

1. A topic is gone once two kinds of check say so, and none finds it.
2. If one does find it, the other two win only after sends to the topic have been refused for an hour.
3. Once a topic is replaced, no other is until a message arrives in some topic, or for an hour. If the fresh
   topic fails too, the fault is Telegram's.
4. If sends stay refused and the topic is kept, the user is told once, outside the topics.

`telegram/topic_checks.py` makes the calls.
"""

from collections.abc import Mapping
from enum import Enum, auto

from msgspec.structs import replace

from topicbus_leader.model.address import Place
from topicbus_leader.store import bindings, clock, lookup, outbox, signals, topic_facts
from topicbus_leader.store.topic_facts import Doubts
from topicbus_shared.db.transaction import Reader, Tx

PATIENCE_S = 3600.0
_TELL_AFTER_S = 3.0  # A check can lag this far behind a deletion.

_REFUSED = (
    "Telegram refuses messages for the topic of {name}, and perhaps for others. They are kept, and follow "
    "once it takes them.\n\nIf you deleted the topic, write in a new one and move {name} there."
)


class TopicCheck(Enum):
    SEND = auto()  # A message to the topic: a real one, or a blank one that cannot be posted.
    MESSAGE = auto()  # An edit, which changes nothing, of one of the bot's messages in the topic.
    NAME = auto()  # A call about the topic itself, such as a rename to the name that it has.


Sightings = Mapping[TopicCheck, bool]  # For each check that gave an answer, whether it found the topic.


def is_outvoted(db: Reader, place: Place, now: float) -> bool:
    """Checks whether sends have been refused for so long that one check cannot keep the topic."""
    since = topic_facts.doubts(db, place.chat_id).refused_since.get(place.thread_id or 0, now)
    return now - since >= PATIENCE_S and not clock.unsettled_jump_s(db)


def move_refusals(tx: Tx, chat_id: int, by_s: float) -> None:
    """Keeps the length of each run of refusals as it was, after the clock has jumped by this much."""
    doubts = topic_facts.doubts(tx.db, chat_id)
    refused = {thread_id: min(since + by_s, tx.now) for thread_id, since in doubts.refused_since.items()}
    replaced = doubts.last_replaced and (doubts.last_replaced[0], min(doubts.last_replaced[1] + by_s, tx.now))
    topic_facts.save_doubts(tx, chat_id, replace(doubts, refused_since=refused, last_replaced=replaced))


def judge(tx: Tx, place: Place, sightings: Sightings, *, send_was_refused: bool) -> bool:
    """Unbinds the topic if it counts as deleted. Returns whether no workspace has it now."""
    if (workspace_id := bindings.workspace_at(tx.db, place)) is None:
        return True
    doubts = _without_unbound(tx.db, place.chat_id)
    is_gone = list(sightings.values()).count(False) >= 2 and (
        not any(sightings.values()) or is_outvoted(tx.db, place, tx.now)
    )
    on_trial = _workspace_on_trial(tx, doubts)
    if is_gone and on_trial is None:
        bindings.lose_topic(tx, place)
        topic_facts.save_doubts(tx, place.chat_id, replace(doubts, last_replaced=(workspace_id, tx.now)))
        return True
    # A deleted topic that only waits its turn to be replaced is nothing to tell of.
    if send_was_refused and (not is_gone or on_trial == workspace_id):
        _record_refusal(tx, place, workspace_id, doubts)
    return False


def record_arrival(tx: Tx, place: Place) -> None:
    """Records that a message has arrived in this topic, which shows that it and the chat's topics work."""
    before = topic_facts.doubts(tx.db, place.chat_id)
    if before == Doubts():
        return
    refused = dict(_without_unbound(tx.db, place.chat_id).refused_since)
    refused.pop(place.thread_id or 0, None)
    after = Doubts(refused, before.user_was_told and bool(refused))
    if after != before:
        topic_facts.save_doubts(tx, place.chat_id, after)
        tx.wake(signals.USER_ACTIVITY)  # The lanes that wait after a refusal need wait no longer.


def _workspace_on_trial(tx: Tx, doubts: Doubts) -> str | None:
    """Finds the workspace whose fresh topic has yet to take the message that waits for it."""
    if doubts.last_replaced is None:
        return None
    workspace_id, at = doubts.last_replaced
    return workspace_id if abs(tx.now - at) < PATIENCE_S and outbox.count(tx.db, workspace_id) else None


def _record_refusal(tx: Tx, place: Place, workspace_id: str, doubts: Doubts) -> None:
    refused = dict(doubts.refused_since)
    is_lasting = tx.now - refused.setdefault(place.thread_id or 0, tx.now) >= _TELL_AFTER_S
    if is_lasting and not doubts.user_was_told:
        text = _REFUSED.format(name=lookup.shown_name_of(tx.db, workspace_id))
        outbox.post_to_place(tx, Place(place.chat_id, None), text)
    doubts = replace(doubts, refused_since=refused, user_was_told=doubts.user_was_told or is_lasting)
    topic_facts.save_doubts(tx, place.chat_id, doubts)


def _without_unbound(db: Reader, chat_id: int) -> Doubts:
    """Reads the doubts, less those about topics that no workspace has any more."""
    doubts = topic_facts.doubts(db, chat_id)
    refused = {
        thread_id: since
        for thread_id, since in doubts.refused_since.items()
        if bindings.workspace_at(db, Place(chat_id, thread_id))
    }
    return replace(doubts, refused_since=refused)
