"""The reconciler keeps Telegram's topics in step with the bindings.

Each round gathers the facts, gets a list of actions from `topics/reconciler_plan.py`, and carries them out.
Each call runs in a task of its own, so one that waits for the send budget holds up no round.
An action is checked again just before it is done, since the store may have changed while it waited.
"""

import asyncio
import contextlib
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
    lookup,
    orphan_topics,
    outbox,
    records,
    signals,
    topic_facts,
)
from topicbus_leader.store.bindings import Binding, PendingCall
from topicbus_leader.store.fences import FenceCause
from topicbus_leader.telegram.results import CallFailure, CallOk, ErrorKind, explain, is_refused
from topicbus_leader.telegram.send_budget import Priority
from topicbus_leader.telegram.topic_api import TopicApi
from topicbus_leader.telegram.topic_checks import sightings_in
from topicbus_leader.topics import cleanup, evidence, fence_ledger, rebind, reconciler_plan
from topicbus_leader.topics.lost_topics import TopicCheck
from topicbus_leader.topics.reconciler_plan import Action, ActionKind, BindingFacts, Facts, ReconcilerPhase
from topicbus_leader.workspaces import admission, disconnect
from topicbus_shared.base.waiting import Backoff, background_tasks, wait_for_event
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Reader, Tx

_ROUND_S = 1.0
_IDLE_ROUND_S = 10.0
_METHODS = {
    ActionKind.RENAME: "editForumTopic",
    ActionKind.CLOSE: "closeForumTopic",
    ActionKind.REOPEN: "reopenForumTopic",
}


class Reconciler:
    """Owns the calls under way, the backoff of each that has failed, and when topics were last probed."""

    def __init__(self, db: Database, context: LeaderContext, topics: TopicApi, problems: Problems) -> None:
        self._db = db
        self._context = context
        self._topics = topics
        self._problems = problems
        self._probed_at: dict[Place, float] = {}
        self._retries: dict[Job, tuple[float, Backoff]] = {}  # When each is due, and its backoff.
        self._planned: dict[Job, Action] = {}  # By the last round.
        self._calls: dict[Job, asyncio.Event] = {}  # Those under way. The event is set once one is unwanted.
        self._is_probing = False
        self._one_in_line = asyncio.Lock()

    async def run(self) -> None:
        async with background_tasks() as tasks:
            await self._run_rounds(tasks)

    async def _run_rounds(self, tasks: asyncio.TaskGroup) -> None:
        changed = self._db.signal(signals.BINDINGS)
        while True:
            changed.clear()
            for review_id, place in cleanup.results_to_post(self._db.read).items():
                post = functools.partial(cleanup.post_result, review_id=review_id, place=place)
                await self._db.write("cleanup.report", post)
            phase, actions = reconciler_plan.plan(facts := self._gather_facts())
            self._start_calls(tasks, actions)  # Before any wait, in which a call could end and be made twice.
            if phase != leader_state.reconciler_phase(self._db.read):
                await self._db.write(
                    "reconcile.phase", functools.partial(leader_state.set_reconciler_phase, phase=phase)
                )
            for action in actions:
                if not _needs_call(action):
                    apply = functools.partial(_apply_in_store, context=self._context, action=action)
                    await self._db.write("reconcile.apply", apply)
            await wait_for_event(changed, _time_to_next_round_s(phase, facts))

    def _gather_facts(self) -> Facts:
        db = self._db.read
        all_bindings = bindings.every(db)
        titles = admission.wanted_titles(db, all_bindings, self._context.settings.title_style)
        offline = {follower.workspace_id for follower in followers.offline(db) if not follower.is_on_call}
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
        may_probe = not topic_facts.is_probing_stopped(db, self._context.settings.chat_id or 0)
        return Facts(
            epoch=leader_state.epoch(db),
            now=time.time(),
            has_topics=bot_state.has_topics(db),
            bindings=binding_facts,
            orphans=orphan_topics.every(db),
            due_titles=rebind.due_titles(db),
            fences=fences.active(db),
            probed_s_ago={place: time.monotonic() - at for place, at in self._probed_at.items()},
            probe_after_s=self._context.settings.topic_check if may_probe else 0,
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

    def _start_calls(self, tasks: asyncio.TaskGroup, actions: list[Action]) -> None:
        self._planned = {_job_of(action): action for action in actions if _needs_call(action)}
        for job in self._retries.keys() - self._planned.keys():
            del self._retries[job]
            self._problems.clear(job)
        for job in self._calls.keys() - self._planned.keys():
            self._calls[job].set()
        for job, action in self._planned.items():
            assert action.place is not None
            if action.kind is ActionKind.PROBE:
                if not self._is_probing:
                    self._is_probing = True
                    tasks.create_task(self._probe(action, action.place))
            elif job not in self._calls and time.monotonic() >= self._retries.get(job, (0.0,))[0]:
                self._calls[job] = asyncio.Event()
                tasks.create_task(self._change(job, action, action.place))

    async def _probe(self, action: Action, place: Place) -> None:
        checks = self._topics.checks
        await self._topics.wait_to_send(place.chat_id, Priority.PROBE)
        is_stopped = topic_facts.is_probing_stopped(self._db.read, place.chat_id)
        if _is_current(self._db.read, action) and not is_stopped:
            seen = sightings_in(TopicCheck.NAME, await checks.ask(TopicCheck.NAME, place, Priority.PROBE))
            if False in seen.values():
                await checks.confirm(place, seen, Priority.PROBE)
            self._probed_at[place] = time.monotonic()
        self._is_probing = False

    async def _change(self, job: Job, action: Action, place: Place) -> None:
        """Renames, closes or reopens a topic, if that is still wanted once the budget allows it."""
        unwanted = self._calls[job]
        is_awaited = action.kind is ActionKind.REOPEN  # A closed topic may refuse the workspace's messages.
        priority = (is_awaited and self._topics.waiting_priority(action.workspace_id)) or Priority.EDIT
        # Many renames must not all queue up ahead of the chat's other edits.
        async with self._one_in_line if priority is Priority.EDIT else contextlib.nullcontext():
            may_call = await self._topics.wait_to_send(place.chat_id, priority, unless=unwanted.wait)
        if may_call and (failure := await self._call(job, place, priority)):
            await self._handle_failure(job, place, priority, failure)
        del self._calls[job]
        self._db.signal(signals.BINDINGS).set()  # A round may have passed over this job while it ran.

    async def _call(self, job: Job, place: Place, priority: Priority) -> CallFailure | None:
        async with self._topics.checks.lock(place):
            action = self._planned.get(job)
            if action is None or not _is_current(self._db.read, action):
                return None
            name = action.title if action.kind is ActionKind.RENAME else None
            result = await self._topics.call(_METHODS[action.kind], place, priority, waited=True, name=name)
            if not isinstance(result, CallOk) and not is_refused(result, ErrorKind.UNCHANGED):
                return result
            await self._db.write("reconcile.record", lambda tx: _record_call(tx, action, place))
            return None

    async def _handle_failure(self, job: Job, place: Place, priority: Priority, failure: CallFailure) -> None:
        if is_refused(failure, ErrorKind.TOPIC_GONE) and orphan_topics.get(self._db.read, place):
            # Forgetting a topic that no workspace has costs nothing, so one answer is enough.
            await self._db.write("reconcile.record", lambda tx: orphan_topics.remove(tx, place))
            return
        seen = sightings_in(TopicCheck.NAME, failure)
        is_bound = bindings.workspace_at(self._db.read, place) is not None
        if seen and is_bound and await self._topics.checks.confirm(place, seen, priority):
            return
        _, backoff = self._retries.get(job, (0.0, Backoff(1, 300)))
        self._retries[job] = (time.monotonic() + backoff.next(), backoff)
        self._problems.report(job, f"Cannot {job.name}. {explain(failure)}")


def _time_to_next_round_s(phase: ReconcilerPhase, facts: Facts) -> float:
    """With every topic in place, only a probe can fall due without a signal, so rounds can be rarer."""
    if (
        phase is ReconcilerPhase.STABLE
        and not facts.orphans
        and all(bound.binding.place for bound in facts.bindings)
    ):
        return min(_IDLE_ROUND_S, max(_ROUND_S, facts.probe_after_s / 8 or _IDLE_ROUND_S))
    return _ROUND_S


def _needs_call(action: Action) -> bool:
    return action.place is not None and (action.kind in _METHODS or action.kind is ActionKind.PROBE)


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


def _record_call(tx: Tx, action: Action, place: Place) -> None:
    workspace_id = bindings.workspace_at(tx.db, place)
    if workspace_id is None and action.kind is ActionKind.RENAME:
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
                name = styled("bold", lookup.shown_name(tx.db, binding))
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
