"""A leader's store and followers' journals in one process, with no bus, no Telegram and no event loop.

The test plays the user, and decides when deliveries and reports travel.
"""

import functools
import itertools
from pathlib import Path

from msgspec.structs import replace

from tests.support.stores import empty_store
from topicbus_leader.bus import follower_connections
from topicbus_leader.chat import router
from topicbus_leader.model.context import LeaderContext
from topicbus_leader.store import bindings, followers, message_index, outbox
from topicbus_leader.store.schema import STORE_SCHEMA
from topicbus_leader.turns import reports as leader_reports
from topicbus_leader.workspaces import admin, admission, disconnect
from topicbus_protocol import capabilities
from topicbus_protocol.items import ApprovalAsked, Ended, Option, Started, TurnOutcome
from topicbus_protocol.messages import AdminRequest, Deliveries, Register, Reports
from topicbus_shared.base.ids import workspace_id
from topicbus_shared.bus.streams import next_batch
from topicbus_shared.config.home import Home
from topicbus_shared.config.settings import Settings
from topicbus_shared.db import sqlite
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import deliveries, reports, turn_queue
from topicbus_shared.journal.schema import JOURNAL_SCHEMA
from topicbus_shared.process.birth import own_birth

OWNER = 7
SETTINGS = Settings(token="1:x", owner=OWNER)
CONTEXT = LeaderContext(Home(Path("/nonexistent/config.toml"), Path("/nonexistent")), SETTINGS)
CHAT = {"id": OWNER, "type": "private"}
# Nothing can prove such a follower dead, so while it is offline its journal is out of the leader's reach.
UNVERIFIABLE = replace(own_birth(), namespace="another")


class Rig:
    """The leader, and the chat as its owner sees it."""

    def __init__(self):
        self.db = empty_store(STORE_SCHEMA)
        self.settings = SETTINGS  # As reports see them.
        self.now = None  # Set it to move the leader's clock.
        self.sent = []  # Every message of the bot's so far.
        self.closed_refs = set()  # The refs of those whose buttons have been taken away.
        self._numbers = itertools.count(1)

    @property
    def tx(self):
        tx = Tx(self.db)
        tx.now = self.now or tx.now
        return tx

    def next_number(self):
        """An id for a message or an update."""
        return next(self._numbers)

    def workspace(self, name):
        """Creates a workspace with a topic. It has no follower until `connect`."""
        admin.execute(self.tx, SETTINGS, AdminRequest(name, "workspace", "create", "/", {"name": name}))
        workspace = RigWorkspace(self, name, thread_id=100 + next(self._numbers))
        bindings.attach_topic(self.tx, workspace.id, workspace.thread_id)
        self.send_all()
        return workspace

    def route(self, **update):
        """Routes one update. Returns its toast, if it has one."""
        context = LeaderContext(CONTEXT.home, self.settings) if self.settings.budget else CONTEXT
        toasts = router.route_batch(self.tx, [{"update_id": next(self._numbers), **update}], context)
        assert not self.db.execute("SELECT reason FROM parked WHERE kind != 'prompt'").fetchall()
        return toasts[0].text if toasts else None

    def say(self, text, thread_id=None, **fields):
        message = {"message_id": next(self._numbers), "from": {"id": OWNER}, "chat": CHAT, "date": 1000}
        message |= {
            "text": text,
            "message_thread_id": thread_id,
            "is_topic_message": bool(thread_id),
            **fields,
        }
        self.route(message=message)
        return message

    def edit(self, message, text):
        self.route(edited_message=message | {"text": text})

    def react(self, message, emoji, user_id=OWNER):
        reaction = {"old_reaction": [], "new_reaction": [{"emoji": emoji}], "user": {"id": user_id}}
        self.route(message_reaction={"chat": CHAT, "message_id": message["message_id"], **reaction})

    def tap(self, data, user_id=OWNER):
        return self.route(
            callback_query={"id": str(next(self._numbers)), "from": {"id": user_id}, "data": data}
        )

    def send_all(self):
        """Empties the outbox, as the sender would. Returns the new messages."""
        rows = self.db.execute("SELECT lane, body FROM outbox ORDER BY id").fetchall()
        queued = [outbox.decode(body) for _, body in rows]
        for (lane, _), item in zip(rows, queued, strict=True):
            if isinstance(item, outbox.SendMessage) and item.ref:
                message_index.record(self.tx, OWNER, next(self._numbers), None if item.place else lane, item)
        self.db.execute("DELETE FROM outbox")
        messages = [item for item in queued if isinstance(item, outbox.SendMessage)]
        self.closed_refs |= {item.ref for item in queued if isinstance(item, outbox.CloseButtons)}
        self.sent += messages
        return messages

    def texts(self):
        """The texts of the messages that have not been looked at yet."""
        return [message.text.text for message in self.send_all()]

    def open_buttons(self, prefix):
        """The first button of each message that still has buttons of this kind."""
        self.send_all()
        return {
            message: message.buttons[0].data
            for message in self.sent
            if message.buttons and message.buttons[0].data.startswith(prefix)
            if message.ref not in self.closed_refs
        }


class RigWorkspace:
    """One workspace: its topic, and its follower's journal."""

    def __init__(self, rig, name, thread_id):
        self.rig, self.name, self.thread_id = rig, name, thread_id
        self.id = workspace_id("/", name)
        self.journal = empty_store(JOURNAL_SCHEMA)
        self.running = None  # The prompt that its agent is working on.

    @property
    def record(self):
        return followers.get(self.rig.db, self.id)

    def say(self, text):
        return self.rig.say(text, self.thread_id)

    def reply_to(self, text):
        """Sends a slash command, and returns the bot's reply."""
        self.rig.send_all()
        self.say(text)
        [reply] = self.rig.send_all()
        return reply

    def connect(self):
        position = deliveries.position(self.journal)
        request = Register("", capabilities.SUPPORTED, "/", self.name, "/", UNVERIFIABLE, position)
        assert admission.admit(self.rig.tx, self.rig.settings, self.id, request, machine="")
        record = follower_connections.register(self.rig.tx, self.id, request)
        deliveries.rejoin(
            Tx(self.journal), sqlite.store_id(self.rig.db), record.report_cursor, record.void_through
        )
        return self

    def disconnect(self):
        followers.go_offline(self.rig.tx, self.id)

    def say_goodbye(self, on_exit="keep"):
        disconnect.record_goodbye(self.rig.tx, self.id, on_exit, grace_s=10)

    def deliver(self, ack_is_lost=False):
        """Sends every unacknowledged delivery. Returns those that the running follower must act on."""
        rows = functools.partial(followers.deliveries_after, self.rig.db, self.id)
        cursor, live = self.record.delivery_acked, []
        while items := next_batch(rows, cursor):
            live += deliveries.apply_batch(Tx(self.journal), Deliveries(cursor + 1, items))[1]
            cursor += len(items)
        if not ack_is_lost:
            follower_connections.record_ack(self.rig.tx, self.id, cursor)
        return live

    def report(self, ack_is_lost=False):
        """Sends every unacknowledged report."""
        cursor = deliveries.position(self.journal).report_acked
        while items := next_batch(functools.partial(reports.after, self.journal), cursor):
            batch = Reports(cursor + 1, items)
            prepared = leader_reports.prepare(batch, SETTINGS)
            leader_reports.apply_batch(
                self.rig.tx, self.rig.settings, self.id, self.record.generation, batch, prepared
            )
            cursor += len(items)
        assert not self.rig.db.execute("SELECT reason FROM parked WHERE kind = 'report'").fetchall()
        if not ack_is_lost:
            reports.drop_through(Tx(self.journal), cursor)

    def sync(self):
        self.deliver()
        self.report()

    def start_turn(self):
        self.running = turn_queue.start_next(Tx(self.journal))
        return self.running

    def ask_approval(self, request_id, **fields):
        asked = ApprovalAsked(request_id, self.running.id, request_id, (Option("yes", "Allow"),))
        reports.add(Tx(self.journal), replace(asked, **fields))

    def end_turn(self, outcome=TurnOutcome.ANSWERED, **fields):
        turn_queue.end(Tx(self.journal), Ended(self.running.id, outcome, **{"text": "done"} | fields))
        self.running = None

    def join(self, steer):
        """Hands a steering message to the running turn."""
        assert turn_queue.join(Tx(self.journal), turn_queue.waiting_prompt(self.journal, steer.prompt_id))
        reports.add(Tx(self.journal), Started(steer.prompt_id, steer.turn_id))
        self.report()

    def crash(self):
        """Ends the running turn as the next follower would on finding it."""
        turn_queue.interrupt(Tx(self.journal), "Its follower died.")
        self.running = None

    def run_all(self):
        """Works through the queue. Returns the prompts' texts, in the order that they ran."""
        self.sync()
        texts = []
        while prompt := self.start_turn():
            texts.append(prompt.text)
            self.end_turn()
        self.report()
        return texts
