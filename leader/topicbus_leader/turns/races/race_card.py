"""A race's card: one message in the first topic, edited whenever what it shows has changed.

Nothing on it ticks, so a race costs a few edits for each entrant. An edit makes no sound, so one more
message says when the race is decided.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from topicbus_leader.model.address import Origin
from topicbus_leader.model.race import Entrant, EntrantStage, Race
from topicbus_leader.render.answer import duration
from topicbus_leader.render.notice import follower_notice, notice
from topicbus_leader.render.text import Text, styled
from topicbus_leader.store import bindings, bot_state, message_index, outbox, races
from topicbus_leader.store.outbox import Button, CloseButtons, SendMessage
from topicbus_leader.turns.races import race_standings
from topicbus_leader.turns.races.race_standings import EntrantState, Standing
from topicbus_protocol.items import RaceChanges
from topicbus_shared.base.ids import digest
from topicbus_shared.base.text import plural
from topicbus_shared.db.transaction import Reader, Tx

BUTTON_PREFIX = "race"
DIFF, KEEP, END = "diff", "keep", "end"

FIRST_CARD_S = 2.0  # Until then a race that may yet be refused gets no card.

_ICONS = {
    EntrantState.STARTING: "⏳",
    EntrantState.WORKING: "⏳",
    EntrantState.FINISHING: "⏳",
    EntrantState.NEEDS_YOU: "✋",
    EntrantState.PAUSED: "⏸",
    EntrantState.FAILED: "❌",
    EntrantState.DONE: "✅",
    EntrantState.LEAVING: "🗑",
    EntrantState.GONE: "▫️",
}


def is_outdated(db: Reader, race: Race, now: float) -> bool:
    if not race.card_digest:
        return race.has_begun or abs(now - race.at) >= FIRST_CARD_S
    return digest(*_describe(db, race, now)) != race.card_digest or _is_in_old_topic(db, race)


def update(tx: Tx, race: Race) -> Race:
    """Edits the card, or posts it if the topic has none."""
    text, buttons = _describe(tx.db, race, tx.now)
    if race.card_digest and not _is_in_old_topic(tx.db, race) and _can_be_edited(tx.db, race):
        outbox.append(tx, race.workspace_id, CloseButtons(race.card_ref, "", buttons, text))
    else:
        origin = races.prompt_of(tx.db, race.id).origin
        outbox.append(tx, race.workspace_id, SendMessage(text, origin, buttons, race.card_ref))
        race = replace(race, card_at=tx.now)
    return replace(race, card_digest=digest(text, buttons))


def move_down(tx: Tx, race: Race) -> Race:
    """Posts the card anew, at the end of its topic."""
    if race.card_digest:
        text = Text("🏁 This race's card is further down.")
        outbox.append(tx, race.workspace_id, CloseButtons(race.card_ref, "", text=text))
    return update(tx, replace(race, card_digest=""))


def close(tx: Tx, race: Race) -> None:
    """Leaves the card as the race's record, with no buttons."""
    text = _text(tx.db, race, race_standings.standings(tx.db, race, tx.now), "over", tx.now)
    outbox.append(tx, race.workspace_id, CloseButtons(race.card_ref, "", text=text))


def is_newly_decided(race: Race, standings: Sequence[Standing]) -> bool:
    """Checks that no entrant is still waited for, and that the user has not heard of each that is done."""
    if race.kept or race.keeping or race.is_ending or any(each.holds_up_race for each in standings):
        return False
    return race.announced is None or not set(_done(standings)) <= set(race.announced)


def announce(tx: Tx, race: Race, standings: Sequence[Standing]) -> Race:
    is_open = any(each.state is EntrantState.PAUSED for each in standings)
    lines = ["🏁 No agent of the race is at work." if is_open else "🏁 The race has finished."]
    for each in standings:
        lines.append(f"{each.entrant.label}: {', '.join(filter(None, [each.words, _check(each.entrant)]))}")
    outbox.post(tx, race.workspace_id, "\n".join(lines), reply_to=_card_origin(tx.db, race))
    return replace(race, announced=tuple(sorted({*_done(standings), *(race.announced or ())})))


def can_be_kept(race: Race, standing: Standing) -> bool:
    is_free = not (race.kept or race.keeping or race.is_ending or standing.is_busy)
    return is_free and standing.entrant.has_changes


def describe_changes(changes: RaceChanges) -> str:
    if not changes.files:
        return "no changes"
    return f"{plural(changes.files, 'file')}, +{changes.added:,} −{changes.removed:,}"


def _describe(db: Reader, race: Race, now: float) -> tuple[Text, tuple[Button, ...]]:
    standings = race_standings.standings(db, race, now)
    progress = f"{len(_done(standings))} of {len(standings)} done"
    if not any(each.holds_up_race or each.state is EntrantState.PAUSED for each in standings):
        progress = progress if len(_done(standings)) == len(standings) else "finished"
    text = _text(db, race, standings, "ending" if race.is_ending else progress, now)
    if race_standings.has_been_offline(db, race.workspace_id, now):
        text += "\n\n💤 This workspace is offline. The numbers and the buttons wait for it."
    return text, _buttons(race, standings)


def _text(db: Reader, race: Race, standings: Sequence[Standing], progress: str, now: float) -> Text:
    text = styled("bold", f"🏁 Race · {progress}") + "\n" + styled("blockquote", race.summary)
    for standing in standings:
        text += Text("\n\n") + _entry(race, standing)
        if race_standings.lacks_topic(db, standing.entrant, now):
            text += notice("\n⚠️ Its topic is not made yet. `topicbus status` says why.")
    if race.remarks and not race.is_ending:
        text += Text("\n\n") + follower_notice(race.remarks)
    if not bot_state.has_topics(db) and not race.is_ending:
        text += "\n\nThis chat has no topics, so they all answer here."
    return text


def _entry(race: Race, standing: Standing) -> Text:
    """Gives an entrant short lines, so that none wraps on a phone."""
    entrant, icon, words = standing.entrant, _ICONS[standing.state], standing.words
    if entrant.is_kept:
        icon, words = "🏆", "kept" if standing.state is EntrantState.DONE else f"kept · {words}"
    elif race.keeping == entrant.label:
        words = "being kept"
    elif standing.state is EntrantState.DONE and entrant.check_passed is False:
        icon = "⚠️"
    text = Text(f"{icon} ") + styled("bold", entrant.label) + notice(f" · {words}")
    if standing.cause:
        text += Text("\n") + notice(standing.cause, "italic")
    if entrant.changes is None and standing.holds_up_race:
        return text
    result = [describe_changes(entrant.changes) if entrant.changes else "", _check(entrant)]
    for parts in (result, _spending(entrant)):
        if line := " · ".join(filter(None, parts)):
            text += f"\n{line}"
    return text


def _check(entrant: Entrant) -> str:
    return {True: "check passed", False: "check failed", None: ""}[entrant.check_passed]


def _spending(entrant: Entrant) -> list[str]:
    if entrant.outcome is None:
        return []
    spent = entrant.usage
    tokens = f"{spent.tokens:,} tokens" if spent.tokens else ""  # Not every agent gives a cost.
    return [duration(entrant.seconds), spent.shown_cost if spent.costs else tokens]


def _buttons(race: Race, standings: Sequence[Standing]) -> tuple[Button, ...]:
    prefix, buttons = f"{BUTTON_PREFIX}:{race.id}", list[Button]()
    if not race.has_begun:
        return (Button("Call it off", f"{prefix}:{END}:"),)
    if race.is_ending:
        is_stuck = any(entrant.stage is EntrantStage.UNREMOVED for entrant in race.entrants)
        return (Button("End the race…", f"{prefix}:{END}:"),) if is_stuck else ()
    has_keep = any(can_be_kept(race, standing) for standing in standings)
    for standing in standings:
        entrant = standing.entrant
        if entrant.has_changes:
            is_second = not has_keep and len(buttons) % 2 == 1  # With no Keep beside them, Diffs go in pairs.
            buttons.append(
                Button(f"Diff {entrant.label}", f"{prefix}:{DIFF}:{entrant.label}", beside=is_second)
            )
        if can_be_kept(race, standing):
            buttons.append(Button(f"Keep {entrant.label}", f"{prefix}:{KEEP}:{entrant.label}", beside=True))
    return (*buttons, Button("End the race…", f"{prefix}:{END}:"))


def _done(standings: Sequence[Standing]) -> list[str]:
    return [standing.entrant.label for standing in standings if standing.state is EntrantState.DONE]


def _can_be_edited(db: Reader, race: Race) -> bool:
    """The index forgets a message after a month, and never knew one that Telegram refused."""
    is_sent = message_index.sent_at(db, race.card_ref) is not None
    return is_sent or bool(outbox.unsent(db, race.workspace_id, race.card_ref))


def _is_in_old_topic(db: Reader, race: Race) -> bool:
    topic_since = bindings.require(db, race.workspace_id).topic_since or 0
    if race.card_at >= topic_since or (message_index.sent_at(db, race.card_ref) or 0) >= topic_since:
        return False
    return not outbox.unsent(db, race.workspace_id, race.card_ref)


def _card_origin(db: Reader, race: Race) -> Origin | None:
    sent, place = (
        message_index.sent_with_ref(db, race.card_ref),
        bindings.require(db, race.workspace_id).place,
    )
    return Origin(place, sent.message_id) if sent and place else None
