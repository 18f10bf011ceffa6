"""Keeps Telegram's topics and the bindings in step: it gathers the facts, asks the planner, and acts."""

import functools
import time

from topicbus_leader.model.address import Place
from topicbus_leader.model.context import LeaderContext
from topicbus_leader.model.problems import Problems
from topicbus_leader.render.text import styled
from topicbus_leader.store import (
    bindings,
    bot_state,
    fences,
    followers,
    orphan_topics,
    outbox,
    records,
    schema,
)
from topicbus_leader.telegram.results import CallOk, CallRefused, ErrorKind, explain
from topicbus_leader.telegram.topic_api import TopicApi
from topicbus_leader.topics import cleanup, evidence, fence_ledger, reconciler_plan
from topicbus_leader.topics.reconciler_plan import Action, ActionKind, BindingFacts, Facts, ReconcilerPhase
from topicbus_leader.workspaces import admission, disconnect
from topicbus_shared.base.waiting import Backoff, wait_for_event
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Reader, Tx

_LOOK_S = 1.0
_IDLE_LOOKS = 10
_METHODS = {
    ActionKind.RENAME: "editForumTopic",
    ActionKind.PROBE: "editForumTopic",  # With its current name: not modified means alive.
    ActionKind.CLOSE: "closeForumTopic",
    ActionKind.REOPEN: "reopenForumTopic",
}


class Reconciler:
    def __init__(self, db: Database, site: LeaderContext, topics: TopicApi, problems: Problems) -> None:
        self._db = db
        self._site = site
        self._topics = topics
        self._problems = problems
        self._seen_at: dict[Place, float] = {}
        self._failed: dict[tuple[ActionKind, Place | None], tuple[float, Backoff]] = {}

    async def run(self) -> None:
        changed = self._db.signal(bindings.SIGNAL)
        while True:
            changed.clear()
            for review_id in cleanup.reportable(self._db.read):
                await self._db.write("cleanup.report", functools.partial(cleanup.report, review_id=review_id))
            phase, actions = reconciler_plan.plan(world := self._gather())
            if phase != schema.phase(self._db.read):
                await self._db.write("reconcile.phase", functools.partial(schema.set_phase, phase=phase))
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
                phase is ReconcilerPhase.STABLE
                and not world.strays
                and all(each.binding.place for each in world.records)
            )
            looks = min(_IDLE_LOOKS, max(1, world.probe_after_s / 8 or _IDLE_LOOKS)) if is_idle else 1
            await wait_for_event(changed, _LOOK_S * looks)

    def _gather(self) -> Facts:
        db = self._db.read
        every = bindings.every(db)
        wanted = admission.wanted_titles(db, every, self._site.settings.title_style)
        offline = {link.workspace_id for link in followers.offline(db)}
        busy = set(outbox.lanes(db))
        found = []
        for binding in every:
            workspace_id = binding.workspace_id
            is_pending = binding.topic_since is None and workspace_id in offline & busy
            # One that was created by command has had no follower, and is waiting for its first.
            is_unused = (
                is_pending
                and followers.get(db, workspace_id).follower is not None
                and not records.has_turns(db, workspace_id)
            )
            matters = workspace_id in offline and (is_unused or binding.exit_due is not None)
            found.append(
                BindingFacts(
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
        return Facts(
            epoch=schema.epoch(db),
            now=time.time(),
            has_topics=bot_state.has_topics(db),
            records=found,
            strays=orphan_topics.every(db),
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
        name = action.title if action.verb in (ActionKind.RENAME, ActionKind.PROBE) else None
        outcome = await self._topics.call(_METHODS[action.verb], place, paced=False, name=name)
        is_gone = isinstance(outcome, CallRefused) and outcome.why is ErrorKind.TOPIC_GONE
        if action.verb is ActionKind.PROBE:
            self._seen_at[place] = time.monotonic()
            if not is_gone:
                return
        if (
            isinstance(outcome, CallOk)
            or is_gone
            or (isinstance(outcome, CallRefused) and outcome.why is ErrorKind.UNCHANGED)
        ):
            await self._db.write("reconcile.record", lambda tx: _record(tx, action, place, is_gone))
        else:
            self._failed[key] = (time.monotonic() + backoff.next(), backoff)
            self._problems.report(_problem(*key), f"Cannot {_problem(*key)}. {explain(outcome)}")


def _problem(verb: ActionKind, place: Place | None) -> str:
    return f"{verb} topic {place.thread_id if place else ''}"


def _is_current(db: Reader, action: Action) -> bool:
    if action.place and action.workspace_id is None and bindings.owner_of(db, action.place):
        return False  # It has become a workspace's home.
    return reconciler_plan.is_current(action, schema.epoch(db), bindings.get(db, action.workspace_id or ""))


def _record(tx: Tx, action: Action, place: Place, is_gone: bool) -> None:
    workspace_id = bindings.owner_of(tx.db, place)
    if is_gone:
        bindings.lose_topic(tx, place)
        orphan_topics.forget(tx, place)
    elif workspace_id is None:
        orphan_topics.update(tx, place, to_close=False)
    elif action.verb is ActionKind.RENAME:
        bindings.update(tx, workspace_id, title=action.title)
    elif _is_current(tx.db, action):
        bindings.update(tx, workspace_id, closed=action.verb is ActionKind.CLOSE, wish=None)


def _apply(tx: Tx, site: LeaderContext, action: Action) -> None:
    """The actions that need no call."""
    if not _is_current(tx.db, action):
        return
    if action.workspace_id is None:
        if action.place and (twin := orphan_topics.get(tx.db, action.place)) and twin.is_twin:
            orphan_topics.update(tx, twin.place, is_twin=False)  # One try: a refusal would only come again.
            fence_ledger.fence_stray(tx, twin)
        return
    binding = bindings.require(tx.db, action.workspace_id)
    match action.verb:
        case ActionKind.PROVISION if not outbox.count(tx.db, binding.workspace_id):
            # Its lane makes the topic, as it does for any message.
            name = styled("bold", bindings.label(tx.db, binding.workspace_id))
            outbox.post(tx, binding.workspace_id, name + f" · slot {binding.letter} goes on in this topic.")
        case ActionKind.RENAME if not binding.creating:
            bindings.update(tx, binding.workspace_id, title=action.title)
        case ActionKind.UNDO_CREATION if not binding.creating and not records.has_turns(
            tx.db, binding.workspace_id
        ):
            outbox.discard(tx, binding.workspace_id)  # Only its greeting.
            fence_ledger.fence_binding(tx, binding, "undo", asked=False)
        case ActionKind.LEAVE:
            disconnect.carry_out(tx, site.home, binding)
