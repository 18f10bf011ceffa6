"""Keeps Telegram's topics and the bindings in step: it gathers the facts, asks the planner, and acts."""

import functools
import time

from topicbus_leader import store
from topicbus_leader.bus import links
from topicbus_leader.orchestration import records
from topicbus_leader.problems import Problems
from topicbus_leader.site import Site
from topicbus_leader.telegram import bots, outbox
from topicbus_leader.telegram.outcomes import Done, Refused, Why, explain
from topicbus_leader.telegram.places import Place
from topicbus_leader.telegram.text import styled
from topicbus_leader.workspaces import (
    admission,
    bindings,
    cleanup,
    evidence,
    fences,
    leaving,
    ledger,
    planner,
    strays,
)
from topicbus_leader.workspaces.planner import Action, Phase, Record, Verb, World
from topicbus_leader.workspaces.topics import Topics
from topicbus_shared.base.waiting import Backoff, wait_for_event
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Reader, Tx

_LOOK_S = 1.0
_IDLE_LOOKS = 10
_METHODS = {
    Verb.RENAME: "editForumTopic",
    Verb.PROBE: "editForumTopic",  # With its current name: not modified means alive.
    Verb.CLOSE: "closeForumTopic",
    Verb.REOPEN: "reopenForumTopic",
}


class Reconciler:
    def __init__(self, db: Database, site: Site, topics: Topics, problems: Problems) -> None:
        self._db = db
        self._site = site
        self._topics = topics
        self._problems = problems
        self._seen_at: dict[Place, float] = {}
        self._failed: dict[tuple[Verb, Place | None], tuple[float, Backoff]] = {}

    async def run(self) -> None:
        changed = self._db.signal(bindings.SIGNAL)
        while True:
            changed.clear()
            for review_id in cleanup.reportable(self._db.read):
                await self._db.write("cleanup.report", functools.partial(cleanup.report, review_id=review_id))
            phase, actions = planner.plan(world := self._gather())
            if phase != store.phase(self._db.read):
                await self._db.write("reconcile.phase", functools.partial(store.set_phase, phase=phase))
            for key in self._failed.keys() - {(action.verb, action.place) for action in actions}:
                del self._failed[key]
                self._problems.clear(_problem(*key))
            for action in actions:
                if action.verb in _METHODS and action.place is not None:
                    await self._call(action, action.place)
                else:
                    await self._db.write(
                        "reconcile.apply", functools.partial(_apply, site=self._site, action=action)
                    )
            # With every topic in place, only a probe can fall due unannounced.
            is_idle = (
                phase is Phase.STABLE
                and not world.strays
                and all(each.binding.place for each in world.records)
            )
            looks = min(_IDLE_LOOKS, max(1, world.probe_after_s / 8 or _IDLE_LOOKS)) if is_idle else 1
            await wait_for_event(changed, _LOOK_S * looks)

    def _gather(self) -> World:
        db = self._db.read
        every = bindings.every(db)
        wanted = admission.wanted_titles(db, every, self._site.settings.title_style)
        offline = {link.workspace_id for link in links.offline(db)}
        busy = set(outbox.lanes(db))
        found = []
        for binding in every:
            workspace_id = binding.workspace_id
            is_pending = binding.topic_since is None and workspace_id in offline & busy
            # One that was created by command has had no follower, and is waiting for its first.
            is_unused = (
                is_pending
                and links.get(db, workspace_id).follower is not None
                and not records.has_turns(db, workspace_id)
            )
            matters = workspace_id in offline and (is_unused or binding.exit_due is not None)
            found.append(
                Record(
                    binding,
                    wanted[workspace_id],
                    online=workspace_id not in offline,
                    waiting=0 if binding.place else records.workspace(db, workspace_id).waiting,
                    unsent=workspace_id in busy,
                    is_unused=is_unused,
                    evidence=evidence.for_binding(db, self._site.home, binding) if matters else None,
                )
            )
        places = {binding.place for binding in every}
        self._seen_at = {place: at for place, at in self._seen_at.items() if place in places}
        return World(
            epoch=store.epoch(db),
            now=time.time(),
            has_topics=bots.has_topics(db),
            records=found,
            strays=strays.every(db),
            fences=fences.active(db),
            seen_s_ago={place: time.monotonic() - at for place, at in self._seen_at.items()},
            probe_after_s=self._site.settings.topic_check,
        )

    async def _call(self, action: Action, place: Place) -> None:
        key = (action.verb, place)
        due, backoff = self._failed.get(key, (0.0, Backoff(1, 300)))
        if time.monotonic() < due:
            return
        await self._topics.take_turn(place.chat_id)
        if not _is_current(self._db.read, action):
            return
        name = action.title if action.verb in (Verb.RENAME, Verb.PROBE) else None
        outcome = await self._topics.call(_METHODS[action.verb], place, paced=False, name=name)
        is_gone = isinstance(outcome, Refused) and outcome.why is Why.TOPIC_GONE
        if action.verb is Verb.PROBE:
            self._seen_at[place] = time.monotonic()
            if not is_gone:
                return
        if (
            isinstance(outcome, Done)
            or is_gone
            or (isinstance(outcome, Refused) and outcome.why is Why.UNCHANGED)
        ):
            await self._db.write("reconcile.record", lambda tx: _record(tx, action, place, is_gone))
        else:
            self._failed[key] = (time.monotonic() + backoff.next(), backoff)
            self._problems.report(_problem(*key), f"Cannot {_problem(*key)}. {explain(outcome)}")


def _problem(verb: Verb, place: Place | None) -> str:
    return f"{verb} topic {place.thread_id if place else ''}"


def _is_current(db: Reader, action: Action) -> bool:
    if action.place and action.workspace_id is None and bindings.owner_of(db, action.place):
        return False  # It has become a workspace's home.
    return planner.is_current(action, store.epoch(db), bindings.get(db, action.workspace_id or ""))


def _record(tx: Tx, action: Action, place: Place, is_gone: bool) -> None:
    workspace_id = bindings.owner_of(tx.db, place)
    if is_gone:
        bindings.lose_topic(tx, place)
        strays.forget(tx, place)
    elif workspace_id is None:
        strays.update(tx, place, to_close=False)
    elif action.verb is Verb.RENAME:
        bindings.update(tx, workspace_id, title=action.title)
    elif _is_current(tx.db, action):
        bindings.update(tx, workspace_id, closed=action.verb is Verb.CLOSE, wish=None)


def _apply(tx: Tx, site: Site, action: Action) -> None:
    """The actions that need no call."""
    if not _is_current(tx.db, action):
        return
    if action.workspace_id is None:
        if action.place and (twin := strays.get(tx.db, action.place)) and twin.is_twin:
            strays.update(tx, twin.place, is_twin=False)  # One try: a refusal would only come again.
            ledger.fence_stray(tx, twin)
        return
    binding = bindings.require(tx.db, action.workspace_id)
    match action.verb:
        case Verb.PROVISION if not outbox.count(tx.db, binding.workspace_id):
            # Its lane makes the topic, as it does for any message.
            name = styled("bold", bindings.label(tx.db, binding.workspace_id))
            outbox.post(tx, binding.workspace_id, name + f" · slot {binding.letter} goes on in this topic.")
        case Verb.RENAME if not binding.creating:
            bindings.update(tx, binding.workspace_id, title=action.title)
        case Verb.UNDO_CREATION if not binding.creating and not records.has_turns(
            tx.db, binding.workspace_id
        ):
            outbox.discard(tx, binding.workspace_id)  # Only its greeting.
            ledger.fence_binding(tx, binding, "undo", asked=False)
        case Verb.LEAVE:
            leaving.carry_out(tx, site.home, binding)
