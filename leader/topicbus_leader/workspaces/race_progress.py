"""Moves the open races on. Each step is decided from the store alone, so any leader takes the next one."""

import asyncio
import time

from topicbus_leader.model.race import Race
from topicbus_leader.store import bindings, races, signals
from topicbus_leader.turns.races import race_card, race_standings, race_start, race_steps
from topicbus_leader.workspaces import race_ending
from topicbus_shared.base import waiting
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Reader, Tx

_GATHER_S = 0.2  # Changes that come together share one edit, and a busy chat does not keep this reading.
_LOOK_AGAIN_S = 5.0  # No signal says that an absence has become long.


async def keep_races_moving(db: Database) -> None:
    with (
        db.watching(signals.RACES) as race_changed,
        db.watching(signals.RECORDS) as record_changed,
        db.watching(signals.BINDINGS) as binding_changed,
        db.watching(signals.OPENINGS) as opening_changed,
    ):
        events = (race_changed, record_changed, binding_changed, opening_changed)
        while True:
            for event in events:
                event.clear()
            if not (open_races := races.every(db.read)):
                await race_changed.wait()
                continue
            if any(is_due(db.read, race, time.time()) for race in open_races):
                await db.write("race.advance", advance)
            has_cards = all(race.card_digest for race in open_races)
            timeout = asyncio.sleep(_LOOK_AGAIN_S if has_cards else race_card.FIRST_CARD_S)
            await waiting.race(timeout, *(event.wait() for event in events))
            await asyncio.sleep(_GATHER_S)


def is_due(db: Reader, race: Race, now: float) -> bool:
    """Checks whether `advance` would do anything, so that a race at rest costs no write."""
    if bindings.get_live(db, race.workspace_id) is None:
        return True
    standings = race_standings.standings(db, race, now)
    return (
        any(
            race_start.is_settled(db, race, entrant)
            or race_steps.is_due_for_measuring(entrant)
            or race_ending.has_left_unheard(db, entrant)
            for entrant in race.entrants
        )
        or race_ending.is_over(race, standings)
        or race_card.is_outdated(db, race, now)
        or race_card.is_newly_decided(race, standings)
    )


def advance(tx: Tx) -> None:
    for race in races.every(tx.db):
        if bindings.get_live(tx.db, race.workspace_id) is None:
            race_ending.drop(tx, race)
        elif is_due(tx.db, race, tx.now):
            _advance_one(tx, race)


def _advance_one(tx: Tx, race: Race) -> None:
    for entrant in race.entrants:
        if race_start.is_settled(tx.db, race, entrant):
            race = race.with_entrant(race_start.finish_start(tx, race, entrant))
        elif race_steps.is_due_for_measuring(entrant):
            race = race.with_entrant(race_steps.measure(tx, race, entrant))
        elif race_ending.has_left_unheard(tx.db, entrant):
            race_ending.record_exit(tx, entrant)
    standings = race_standings.standings(tx.db, race, tx.now)
    if race_ending.is_over(race, standings):
        race_ending.finish(tx, race, standings)
        return
    if race_card.is_outdated(tx.db, race, tx.now):
        race = race_card.update(tx, race)
    if race_card.is_newly_decided(race, standings):
        race = race_card.announce(tx, race, standings)
    races.save(tx, race)
