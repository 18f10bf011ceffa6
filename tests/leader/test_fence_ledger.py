"""The fence ledger on a real store, against a model of Telegram, in any order of steps and crashes."""

import tempfile
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule
from msgspec.structs import replace

from tests.leader.rig import empty_store
from topicbus_leader.model.commands import EndTurn, QueueTurn
from topicbus_leader.model.state import TurnState
from topicbus_leader.store import bindings, engine, fences, followers, outbox, parked, records, schema
from topicbus_leader.store.fences import FencePhase
from topicbus_leader.topics import cleanup, fence_ledger, slot_eviction
from topicbus_leader.turns import queue
from topicbus_leader.workspaces import admission
from topicbus_protocol.messages import JournalPosition, Register
from topicbus_shared.config.home import Home
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.transaction import Tx
from topicbus_shared.process.birth import own_birth

SETTINGS = Settings(token="1:x", owner=7, max_slots=2)
BIRTHS = {
    "alive": own_birth(),
    "dead": replace(own_birth(), boot="earlier"),
    "unverifiable": replace(own_birth(), namespace="another"),
}
names = st.sampled_from("abc")


class Ledger(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.home = Home(Path(self.folder.name) / "config.toml", Path(self.folder.name))
        self.db = empty_store(schema.STORE_SCHEMA)
        self.db.execute("BEGIN")
        self.now = 0.0
        self.topics = set()  # Those that exist in Telegram.
        self.owners = {}  # What has really become of binding workspace's follower.
        self.prompts = []
        self.reviews = []
        self.permits = {}  # Those in the leader's memory.
        self.issued = set()

    def teardown(self):
        self.db.close()
        self.folder.cleanup()

    @property
    def tx(self):
        tx = Tx(self.db)
        tx.now = self.now = self.now + 1
        return tx

    @initialize()
    def two_workspaces_have_come_and_gone(self):
        for name in "ab":
            self.register(name, "dead")
            self.send(name)

    @rule(name=names, fate=st.sampled_from(["online", "alive", "dead", "dead", "unverifiable", "left"]))
    def register(self, name, fate):
        birth = replace(BIRTHS.get(fate, BIRTHS["alive"]), host=own_birth().host)
        request = Register("", frozenset(), f"/{name}", name, "/", birth, JournalPosition("j", "", 0, 0, 0))
        if not admission.admit(self.tx, SETTINGS, name, request, machine=""):
            slot_eviction.begin(self.tx, self.home, name, SETTINGS.max_slots)
            return
        self.owners[name] = fate
        followers.go_online(self.tx, name)
        if fate != "online":
            followers.go_offline(self.tx, name)
        if fate == "left":
            followers.mark_left(self.tx, name, followers.Departure.SAID_GOODBYE)

    @rule(name=names)
    def prompt(self, name):
        if bindings.get(self.db, name):
            self.prompts.append(f"p{len(self.prompts)}")
            queue.enqueue(self.tx, QueueTurn(name, self.prompts[-1], "text"))

    @rule(name=names)
    def answer(self, name):
        for turn in records.open_turns(self.db, name):
            engine.execute(self.tx, EndTurn(name, turn.id, TurnState.ANSWERED))
            outbox.post(self.tx, name, "answer")

    @rule(name=names)
    def send(self, name):
        if outbox.count(self.db, name) and not fences.blocks_sending(self.db, name):
            if bindings.require(self.db, name).thread_id not in self.topics:
                self.topics.add(thread_id := int(self.now) + 1)
                bindings.attach_topic(self.tx, name, thread_id)
            outbox.discard_lane(self.tx, name)

    @rule(new=st.booleans(), data=st.data())
    def review_and_confirm(self, new, data):
        if new or not self.reviews:
            self.reviews.append(cleanup.review(self.tx, self.home).id)
        cleanup.confirm(self.tx, self.home, data.draw(st.sampled_from(self.reviews)))

    @rule()
    def issue(self):
        for fence in fences.active(self.db):
            if permit := fence_ledger.issue(self.tx, self.home, fence.id):
                name = fence.workspace_id
                assert fence.id not in self.issued, "a permit is issued once"
                assert self.owners[name] in ("dead", "left")
                assert not records.open_turns(self.db, name) and not outbox.count(self.db, name)
                assert permit == bindings.require(self.db, name).place
                self.issued.add(fence.id)
                self.permits[fence.id] = permit

    @rule(outcome=st.sampled_from(["done", "refused", "unknown, done", "unknown, not done"]))
    def call(self, outcome):
        while self.permits:
            fence_id, permit = self.permits.popitem()
            if outcome in ("done", "unknown, done"):
                self.topics.discard(permit.thread_id)
            if outcome == "done":
                fence_ledger.confirm_gone(self.tx, fence_id)
            elif outcome == "refused":
                fence_ledger.reject(self.tx, fence_id, "no rights")

    @rule()
    def crash(self):
        self.permits.clear()

    @rule(wait_s=st.sampled_from([0, 61]))
    def probe(self, wait_s):
        self.now += wait_s
        for fence in fences.active(self.db):
            if fence.phase == FencePhase.ISSUED and fence.id not in self.permits:
                (
                    fence_ledger.record_still_there
                    if fence.thread_id in self.topics
                    else fence_ledger.confirm_gone
                )(self.tx, fence.id)
                if fences.get(self.db, fence.id).phase == FencePhase.REJECTED:
                    assert self.now - fence.seen_alive_at > 60

    @rule()
    def commit(self):
        for fence in fences.active(self.db):
            fence_ledger.commit(self.tx, self.home, fence.id)

    @invariant()
    def whatever_is_needed_has_a_slot(self):
        for name, fate in self.owners.items():
            if (
                fate not in ("dead", "left")
                or records.open_turns(self.db, name)
                or outbox.count(self.db, name)
            ):
                assert bindings.get(self.db, name)
        assert len(bindings.every(self.db)) <= SETTINGS.max_slots

    @invariant()
    def bindings_and_telegram_agree_wherever_no_fence_stands(self):
        fenced = {fence.thread_id for fence in fences.active(self.db)}
        assert {binding.thread_id for binding in bindings.every(self.db)} - fenced - {
            None
        } == self.topics - fenced

    @invariant()
    def no_prompt_vanishes(self):
        listed = {item.body.decode() for item in parked.every(self.db)}
        for turn in (records.turn(self.db, prompt) for prompt in self.prompts):
            assert (turn.state is TurnState.PARKED) == (turn.id in listed)


TestLedger = Ledger.TestCase
TestLedger.settings = settings(max_examples=settings.default.max_examples * 4 // 5, stateful_step_count=40)
