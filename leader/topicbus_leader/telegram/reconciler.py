"""The reconciler keeps Telegram's topics in step with the bindings.

Each round gathers the facts, gets a list of actions from `topics/reconciler_plan.py`, and carries them out.
An action is checked again just before it is done, since the store may have changed while it waited.
"""

import functools
import time
from typing import assert_never

from topicbus_leader.model.address import Place
from topicbus_leader.model.context import LeaderContext
from topicbus_leader.model.problems import Job, Problems
from topicbus_leader.render.text import styled
from topicbus_leader.store import (
    bindings,
    bot_state,
    fences,
    followers,
    leader_state,
    orphan_topics,
    outbox,
    records,
    signals,
)
from topicbus_leader.store.bindings import Binding, PendingCall
from topicbus_leader.store.fences import FenceCause
from topicbus_leader.telegram.results import CallOk, ErrorKind, explain, is_refused
from topicbus_leader.telegram.send_budget import Priority
from topicbus_leader.telegram.topic_api import TopicApi
from topicbus_leader.topics import cleanup, evidence, fence_ledger, rebind, reconciler_plan
from topicbus_leader.topics.reconciler_plan import Action, ActionKind, BindingFacts, Facts, ReconcilerPhase
from topicbus_leader.workspaces import admission, disconnect
from topicbus_shared.base.waiting import Backoff, wait_for_event
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Reader, Tx

_ROUND_S = 1.0
_IDLE_ROUND_S = 10.0
_METHODS = {
    ActionKind.RENAME: "editForumTopic",
    ActionKind.PROBE: "editForumTopic",  # With its current title. "Not modified" means that it exists.
    ActionKind.CLOSE: "closeForumTopic",
    ActionKind.REOPEN: "reopenForumTopic",
}


class Reconciler:
    """Owns the times at which topics were last probed, and the backoff of each call that has failed."""

    def __init__(self, db: Database, context: LeaderContext, topics: TopicApi, problems: Problems) -> None:
        self._db = db
        self._context = context
        self._topics = topics
        self._problems = problems
        self._probed_at: dict[Place, float] = {}
        self._retries: dict[Job, tuple[float, Backoff]] = {}  # When each is due, and its backoff.

    async def run(self) -> None:
        changed = self._db.signal(signals.BINDINGS)
        while True:
            changed.clear()
            for review_id, place in cleanup.results_to_post(self._db.read).items():
                post = functools.partial(cleanup.post_result, review_id=review_id, place=place)
                await self._db.write("cleanup.report", post)
            phase, actions = reconciler_plan.plan(facts := self._gather_facts())
            if phase != leader_state.reconciler_phase(self._db.read):
                await self._db.write(
                    "reconcile.phase", functools.partial(leader_state.set_reconciler_phase, phase=phase)
                )
            for job in self._retries.keys() - set(map(_job_of, actions)):
                del self._retries[job]
                self._problems.clear(job)
            for action in actions:
                if action.kind in _METHODS and action.place is not None:
                    await self._call(action, action.place)
                else:
                    apply = functools.partial(_apply_in_store, context=self._context, action=action)
                    await self._db.write("reconcile.apply", apply)
            await wait_for_event(changed, _time_to_next_round_s(phase, facts))

    def _gather_facts(self) -> Facts:
        db = self._db.read
        all_bindings = bindings.every(db)
        titles = admission.wanted_titles(db, all_bindings, self._context.settings.title_style)
        offline = {follower.workspace_id for follower in followers.offline(db)}
        busy_lanes = set(outbox.lanes(db))
        binding_facts = [
            self._facts_of(
                binding,
                titles[binding.workspace_id],
                online=binding.workspace_id not in offline,
                has_unsent=binding.workspace_id in busy_lanes,
            )
            for binding in all_bindings
        ]
        places = {binding.place for binding in all_bindings}
        self._probed_at = {place: at for place, at in self._probed_at.items() if place in places}
        return Facts(
            epoch=leader_state.epoch(db),
            now=time.time(),
            has_topics=bot_state.has_topics(db),
            bindings=binding_facts,
            orphans=orphan_topics.every(db),
            due_titles=rebind.due_titles(db),
            fences=fences.active(db),
            probed_s_ago={place: time.monotonic() - at for place, at in self._probed_at.items()},
            probe_after_s=self._context.settings.topic_check,
        )

    def _facts_of(
        self, binding: Binding, wanted_title: str, *, online: bool, has_unsent: bool
    ) -> BindingFacts:
        db, workspace_id = self._db.read, binding.workspace_id
        is_unused = (
            binding.topic_since is None
            and has_unsent
            and not online
            # One that was created by an admin request is not unused: it still waits for its first follower.
            and followers.get(db, workspace_id).process is not None
            and not records.has_turns(db, workspace_id)
        )
        needs_evidence = not online and (is_unused or binding.exit_due is not None)
        return BindingFacts(
            binding,
            wanted_title,
            online=online,
            waiting=0 if binding.place else records.workspace(db, workspace_id).waiting,
            has_unsent=has_unsent,
            is_unused=is_unused,
            evidence=evidence.for_binding(db, self._context.home, binding) if needs_evidence else None,
        )

    async def _call(self, action: Action, place: Place) -> None:
        job = _job_of(action)
        due, backoff = self._retries.get(job, (0.0, Backoff(1, 300)))
        if time.monotonic() < due:
            return
        priority = Priority.PROBE if action.kind is ActionKind.PROBE else Priority.EDIT
        await self._topics.wait_to_send(place.chat_id, priority)
        if not _is_current(self._db.read, action):
            return
        name = action.title if action.kind in (ActionKind.RENAME, ActionKind.PROBE) else None
        result = await self._topics.call(_METHODS[action.kind], place, priority, waited=True, name=name)
        is_gone = is_refused(result, ErrorKind.TOPIC_GONE)
        if action.kind is ActionKind.PROBE:
            self._probed_at[place] = time.monotonic()
            if not is_gone:
                return
        if isinstance(result, CallOk) or is_refused(result, ErrorKind.TOPIC_GONE, ErrorKind.UNCHANGED):
            await self._db.write("reconcile.record", lambda tx: _record_call(tx, action, place, is_gone))
        else:
            self._retries[job] = (time.monotonic() + backoff.next(), backoff)
            self._problems.report(job, f"Cannot {job.name}. {explain(result)}")


def _time_to_next_round_s(phase: ReconcilerPhase, facts: Facts) -> float:
    """With every topic in place, only a probe can fall due without a signal, so rounds can be rarer."""
    if (
        phase is ReconcilerPhase.STABLE
        and not facts.orphans
        and all(bound.binding.place for bound in facts.bindings)
    ):
        return min(_IDLE_ROUND_S, max(_ROUND_S, facts.probe_after_s / 8 or _IDLE_ROUND_S))
    return _ROUND_S


def _job_of(action: Action) -> Job:
    return Job(
        f"{action.kind} topic {action.place.thread_id if action.place else ''}", (action.kind, action.place)
    )


def _is_current(db: Reader, action: Action) -> bool:
    if action.place and action.workspace_id is None and bindings.workspace_at(db, action.place):
        return False  # The orphan topic has been bound to a workspace since.
    return reconciler_plan.is_current(
        action, leader_state.epoch(db), bindings.get(db, action.workspace_id or "")
    )


def _record_call(tx: Tx, action: Action, place: Place, is_gone: bool) -> None:
    workspace_id = bindings.workspace_at(tx.db, place)
    if is_gone:
        bindings.lose_topic(tx, place)
        orphan_topics.remove(tx, place)
    elif workspace_id is None and action.kind is ActionKind.RENAME:
        rebind.record_old_title(tx, place, action.title)
    elif workspace_id is None:
        orphan_topics.record_closed(tx, place)
    elif action.kind is ActionKind.RENAME:
        bindings.record_title(tx, workspace_id, action.title)
    elif _is_current(tx.db, action):
        call = PendingCall.CLOSE if action.kind is ActionKind.CLOSE else PendingCall.REOPEN
        bindings.finish_pending_call(tx, workspace_id, call)


def _apply_in_store(tx: Tx, context: LeaderContext, action: Action) -> None:
    """Carries out an action that needs no call."""
    if not _is_current(tx.db, action):
        return
    if action.workspace_id is None:
        if action.place and (orphan := orphan_topics.get(tx.db, action.place)) and orphan.is_duplicate:
            orphan_topics.stop_treating_as_duplicate(tx, orphan.place)  # One try: a refusal would recur.
            fence_ledger.fence_orphan(tx, orphan)
        return
    binding = bindings.require(tx.db, workspace_id := action.workspace_id)
    match action.kind:
        case ActionKind.PROVISION:
            if not outbox.count(tx.db, workspace_id):  # The lane makes a topic for any message.
                name = styled("bold", records.name_of(tx.db, workspace_id))
                outbox.post(tx, workspace_id, name + f" · slot {binding.slot_label} goes on in this topic.")
        case ActionKind.RENAME:
            if not binding.creating:  # It has no topic yet, so only the title to make it with changes.
                bindings.record_title(tx, workspace_id, action.title)
        case ActionKind.UNDO_CREATION:
            if not binding.creating and not records.has_turns(tx.db, workspace_id):
                outbox.discard_lane(tx, workspace_id)  # It holds only the greeting.
                fence_ledger.fence_binding(tx, binding, FenceCause.UNUSED_WORKSPACE, user_confirmed=False)
        case ActionKind.RUN_EXIT_ACTION:
            disconnect.run_exit_action(tx, context.home, binding)
        case ActionKind.CLOSE | ActionKind.REOPEN | ActionKind.PROBE | ActionKind.DELETE_DUPLICATE:
            raise AssertionError(f"{action.kind} is planned only for a topic that exists")
        case _:
            assert_never(action.kind)
