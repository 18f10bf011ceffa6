"""The leader's store and real journals behave as one simple queue, whatever the user does and whatever lags.

The model knows nothing of turn ids, ranks or streams. A prompt is its message's number, and stays that
through every handoff and retry.
"""

import re

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.leader.rig import OWNER, Rig
from topicbus_leader.store import message_index, records
from topicbus_protocol.items import ApprovalAnswer, StopTurn, TurnOutcome

NAMES = "ab"
names = st.sampled_from(NAMES)
picks = st.integers(0, 3)  # Which of the latest prompts, or of the open buttons.
changes = st.sampled_from(["ahead", "skip", "edit", "ahead", "stop"])
next_steps = st.sampled_from(["sync", "hand_off", "deliver", None])


class ModelQueue:
    def __init__(self, texts):
        self.texts = texts
        self.moved, self.others = [], []

    @property
    def waiting(self):
        return self.moved + self.others

    def apply(self, change, prompt=None, text=None):
        if change == "add":
            self.others.append(prompt)
        elif change == "clear":
            self.moved, self.others = [], []
        elif change == "edit" and prompt in self.waiting:
            self.texts[prompt] = text
        elif change == "ahead" and prompt in self.others:
            self.others.remove(prompt)
            self.moved.append(prompt)
        elif change in ("skip", "stop") and prompt in self.waiting:
            (self.moved if prompt in self.moved else self.others).remove(prompt)

    def pop_all(self):
        waiting = self.waiting
        self.apply("clear")
        return waiting


class ModelWorkspace:
    def __init__(self, texts):
        self.queue = ModelQueue(texts)
        self.online = False
        self.running = None
        self.undelivered = []  # Changes that the user has asked for.
        self.released = []  # Prompts that it gave up in a handoff, until that is reported.
        self.has_unreported = False
        self.approvals = set()  # Those that its agent waits for, and that the user has not answered.


class QueueMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.rig = Rig()
        self.real = {name: self.rig.workspace(name) for name in NAMES}
        self.texts = {}
        self.model = {name: ModelWorkspace(self.texts) for name in NAMES}
        self.messages = {}  # The user's message for each prompt.
        self.home = {}  # The workspace that each prompt was last queued for.
        self.started_ids = set()
        self.approvals_asked = 0

    @initialize(connected=st.sampled_from(["a", "ab"]))
    def begin_with_some_work(self, connected):
        for name in connected:
            self.connect(name)
        for name in NAMES * 3:
            self.send_prompt(name)
        self.work_until_approval("a")

    # What the user does.

    @rule(name=names)
    def send_prompt(self, name):
        message = self.real[name].say(text := f"p{len(self.messages)}")
        prompt = message["message_id"]
        self.messages[prompt], self.texts[prompt] = message, text
        self.add(name, prompt)

    # Faults need several things to meet. Drawing a few steps at once makes that common.
    @rule(name=names, wanted=st.lists(st.tuples(picks, changes), min_size=1, max_size=3), then=next_steps)
    def change_prompts(self, name, wanted, then):
        latest = [prompt for prompt in reversed(self.home) if self.home[prompt] == name]
        for pick, change in wanted if latest else ():
            self.change(latest[pick % len(latest)], change)
        if then:
            getattr(self, then)(name)

    @rule(
        name=names,
        order=st.permutations(range(3)),
        last=changes,
        then=st.sampled_from(["hand_off", "connect"]),
    )
    def write_to_an_offline_workspace(self, name, order, last, then):
        self.lose_contact(name)
        for _ in order:
            self.send_prompt(name)
        self.change_prompts(name, list(zip(order, ["ahead", "ahead", last], strict=True)), then)

    @rule(name=names)
    def clear(self, name):
        for drop in self.real[name].reply_to("/clear").buttons[:1]:
            self.rig.tap(drop.data)
        self.model[name].undelivered.append(("clear",))

    @rule(name=names)
    def hand_off(self, name):
        model = self.model[name]
        self.real[name].say(f"/move {self.other(name)}")
        if model.online:
            model.undelivered.append(("hand off",))
            return
        # The journal is out of reach, so only the prompts that it has never been sent can move.
        unsent, kept = ModelQueue(self.texts), []
        for change in model.undelivered:
            if change[0] == "clear" or (change[0] != "add" and change[1] not in unsent.waiting):
                kept.append(change)
            unsent.apply(*change)
        model.undelivered = kept
        for prompt in unsent.waiting:
            self.add(self.other(name), prompt)

    @precondition(lambda self: self.rig.open_buttons("choose:"))
    @rule(pick=picks)
    def answer_approval(self, pick):
        message, data = self.pick(self.rig.open_buttons("choose:"), pick)
        request_id = message.text.text.split()[-1]
        assert self.rig.tap(data) == "✅ Allow"
        assert self.rig.tap(data).startswith("Already answered")
        model = self.model[request_id[0]]
        model.approvals.discard(request_id)
        model.undelivered.append(("answer", request_id))

    @precondition(lambda self: self.rig.open_buttons("retry:"))
    @rule(pick=picks, then=st.none() | changes)
    def retry(self, pick, then):
        message, data = self.pick(self.rig.open_buttons("retry:"), pick)
        prompt = message.reply_to.message_id
        assert self.rig.tap(data) == "🔁 Queued to run again."
        assert self.rig.tap(data) == "Already queued again."
        self.add(self.home[prompt], prompt)
        if then:
            self.change(prompt, then)

    @rule(name=names, pick=picks)
    def move_ahead_and_read_the_reply(self, name, pick):
        self.sync(name)
        queue = self.model[name].queue
        if not self.model[name].online or not (before := queue.waiting):
            return
        self.rig.send_all()
        self.change(prompt := before[pick % len(before)], "ahead")
        self.sync(name)
        [reply] = self.rig.texts()
        assert ("Moved ahead" in reply) == (queue.waiting != before), reply
        assert re.findall(r"\d+", reply) == [str(queue.waiting.index(prompt) + 1)], reply

    # What the bus does.

    @rule(name=names)
    def connect(self, name):
        """Also for one that is online, as after a leader's crash: unacknowledged items are sent again."""
        self.real[name].connect()
        self.model[name].online = True

    @rule(name=names)
    def lose_contact(self, name):
        self.deliver(name)
        self.real[name].disconnect()
        self.model[name].online = False

    @rule(name=names, ack_is_lost=st.booleans())
    def deliver(self, name, ack_is_lost=False):
        model, real = self.model[name], self.real[name]
        if not model.online:
            return
        live = real.deliver(ack_is_lost)
        delivered, model.undelivered = model.undelivered, []
        for change in delivered:
            model.has_unreported = True
            if change == ("hand off",):
                model.released += model.queue.pop_all()
            else:
                model.queue.apply(*change)
        answers = [delivery.request_id for delivery in live if isinstance(delivery, ApprovalAnswer)]
        assert answers == [change[1] for change in delivered if change[0] == "answer"]
        is_stopped = any(isinstance(delivery, StopTurn) for delivery in live)
        assert is_stopped == (("stop", model.running, None) in delivered)
        if is_stopped:
            self.end_turn(name, TurnOutcome.STOPPED)

    @rule(name=names, ack_is_lost=st.booleans())
    def report(self, name, ack_is_lost=False):
        model = self.model[name]
        if model.online:
            self.real[name].report(ack_is_lost)
            for prompt in model.released:
                self.add(self.other(name), prompt)
            model.released, model.has_unreported = [], False

    @rule(name=names)
    def sync(self, name):
        self.deliver(name)
        self.report(name)

    # What the follower and its agent do.

    @rule(name=names)
    def start_turn(self, name):
        model = self.model[name]
        if model.running is not None:
            return
        started = self.real[name].start_turn()
        assert (started and started.text) == next(map(self.texts.get, model.queue.waiting), None)
        if started:
            assert started.id not in self.started_ids, "a turn starts at most once"
            self.started_ids.add(started.id)
            model.running, model.has_unreported = model.queue.waiting[0], True
            model.queue.apply("skip", model.running)

    @rule(name=names)
    def ask_approval(self, name):
        if (model := self.model[name]).running is not None:
            self.approvals_asked += 1
            self.real[name].ask_approval(request_id := f"{name}{self.approvals_asked}")
            model.approvals.add(request_id)
            model.has_unreported = True

    @rule(name=names)
    def work_until_approval(self, name):
        for step in (self.sync, self.start_turn, self.ask_approval, self.report):
            step(name)

    @rule(name=names, outcome=st.sampled_from([TurnOutcome.ANSWERED, TurnOutcome.FAILED]))
    def end_turn(self, name, outcome):
        if (model := self.model[name]).running is not None:
            self.real[name].end_turn(outcome)
            model.running, model.approvals, model.has_unreported = None, set(), True

    @rule(name=names, retry_and=st.none() | changes)
    def crash_and_restart(self, name, retry_and):
        self.real[name].crash()
        model = self.model[name]
        model.running, model.approvals, model.has_unreported = None, set(), True
        self.connect(name)
        self.report(name)
        if retry_and and self.rig.open_buttons("retry:"):
            self.retry(pick=-1, then=retry_and)

    # What the user sees, wherever the leader has heard all that there is to hear.

    @invariant()
    def an_approval_has_buttons_while_its_agent_waits(self):
        shown = {message.text.text.split()[-1] for message in self.rig.open_buttons("choose:")}
        for name, model in self.model.items():
            if not model.has_unreported:
                assert {request_id for request_id in shown if request_id[0] == name} == model.approvals

    @invariant()
    def the_queue_is_listed_as_it_will_run(self):
        for name, model in self.model.items():
            if model.has_unreported or model.undelivered or len(model.queue.waiting) > 8:
                continue
            listing = self.real[name].reply_to("/queue")
            expected = [f"▶️ {self.texts[model.running]}"] if model.running is not None else []
            expected += [
                f"{place}. {self.texts[prompt]}" for place, prompt in enumerate(model.queue.waiting, 1)
            ]
            assert listing.text.text == ("\n".join(expected) or "Nothing is running or waiting.")
            movable = range(len(model.queue.moved) + 2, len(model.queue.waiting) + 1)
            offered = [button.label for button in listing.buttons if "ahead" in button.label]
            assert offered == [f"Move {place} ahead" for place in movable]

    def teardown(self):
        """In the end every prompt that was not dropped runs, and no turn is left open."""
        for name in NAMES:
            self.connect(name)
        while any(
            model.undelivered or model.has_unreported or model.queue.waiting or model.running is not None
            for model in self.model.values()
        ):
            for name in NAMES:
                self.deliver(name)
                self.end_turn(name, TurnOutcome.ANSWERED)
                self.start_turn(name)
                self.report(name)
        assert not any(records.open_turns(self.rig.db, real.id) for real in self.real.values())
        assert not self.rig.open_buttons("choose:")

    def add(self, name, prompt):
        self.home.pop(prompt, None)  # So that it is the latest.
        self.home[prompt] = name
        self.model[name].undelivered.append(("add", prompt))

    def change(self, prompt, change):
        message, text = self.messages[prompt], None
        if change == "edit":
            self.rig.edit(message, text := f"{message['text']} edit {len(self.rig.sent)}")
        elif change == "stop":  # The button of the prompt's first preview.
            self.rig.tap(f"stop:{message_index.turn_of(self.rig.db, OWNER, prompt)}")
        else:
            self.rig.react(message, {"skip": "👎", "ahead": "👍"}[change])
        self.model[self.home[prompt]].undelivered.append((change, prompt, text))

    def other(self, name):
        return NAMES.replace(name, "")

    def pick(self, buttons, index):
        return list(buttons.items())[index % len(buttons)]


TestQueue = QueueMachine.TestCase
TestQueue.settings = settings(max_examples=settings.default.max_examples * 2 // 3, stateful_step_count=30)
