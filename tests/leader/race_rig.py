"""A race in a `Rig`. The test plays the first workspace's follower, the supervisor and the agents."""

import time

import msgspec
from msgspec.structs import replace

from tests.leader.chat import Chat
from tests.leader.rig import SETTINGS, UNVERIFIABLE, Rig, RigWorkspace
from topicbus_leader.bus import follower_connections
from topicbus_leader.store import bindings, races, supervisors
from topicbus_leader.workspaces import admission, race_progress
from topicbus_protocol import capabilities
from topicbus_protocol.items import RaceBegun, RaceChanges, RaceStepEnded, RaceWorktree
from topicbus_protocol.messages import Register, Supervise
from topicbus_protocol.races import RaceErrand
from topicbus_shared.base.ids import workspace_id
from topicbus_shared.db import sqlite
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import deliveries, git_actions, reports

CHANGES = RaceChanges("v1", files=2, added=14, removed=3)


class RigEntrant(RigWorkspace):
    def __init__(self, rig, key):
        super().__init__(rig, f"api-{key}", thread_id=100 + rig.next_number())
        self.key, self.path = key, f"/worktrees/{key}"
        self.id = workspace_id(self.path, self.name)

    def connect(self):
        position = deliveries.position(self.journal)
        request = Register("", capabilities.SUPPORTED, self.path, self.name, "/", UNVERIFIABLE, position)
        assert admission.admit(self.rig.tx, SETTINGS, self.id, request, machine="")
        record = follower_connections.register(self.rig.tx, self.id, request)
        store_id = sqlite.store_id(self.rig.db)
        deliveries.rejoin(Tx(self.journal), store_id, record.report_cursor, record.void_through)
        if bindings.require(self.rig.db, self.id).thread_id is None:
            bindings.attach_topic(self.rig.tx, self.id, self.thread_id)
        return self


class RaceRig:
    def __init__(self):
        self.rig = Rig()
        self.db, self.chat = self.rig.db, Chat(self.rig)
        self.api = self.rig.workspace("api").connect()
        supervisors.go_online(self.rig.tx, "", Supervise("", 1, "topicbus up"))
        self.rig.send_all()

    def advance(self):
        """Does what the leader's task would. Returns the new messages in the first topic."""
        race_progress.advance(self.rig.tx)
        assert not any(race_progress.is_due(self.db, race, self.rig.tx.now) for race in races.every(self.db))
        return [shown for shown in self.chat.send_all() if shown.thread_id == self.api.thread_id]

    def wait(self, seconds):
        self.rig.now = (self.rig.now or time.time()) + seconds
        return self.advance()

    def say(self, text, reply_to=None):
        return self.chat.say(text, self.api.thread_id, reply_to)

    def errands(self, workspace=None):
        workspace = workspace or self.api
        workspace.deliver()
        found = []
        while due := git_actions.next_due(workspace.journal):
            found.append(msgspec.json.decode(due[1].argument, type=RaceErrand))
            git_actions.finish(Tx(workspace.journal), due[0], None)
        return found

    def report(self, report, workspace=None):
        reports.add(Tx((workspace or self.api).journal), report)
        (workspace or self.api).report()
        return self.advance()

    def answer(self, step, key, **fields):
        """Answers the one errand that is due, which must be this one."""
        [errand] = self.errands()
        assert (errand.step, errand.agent) == (step, key)
        return self.report(RaceStepEnded(errand.race_id, step, key, **fields))

    def make_worktrees(self, remarks=""):
        [begin] = self.errands()
        self.id, entrants = begin.race_id, [RigEntrant(self.rig, key) for key in begin.agents]
        worktrees = tuple(RaceWorktree(each.key, each.path, each.name) for each in entrants)
        [self.card] = self.report(RaceBegun(self.id, worktrees, remarks=remarks))
        return entrants

    def start(self, command="/race claude codex: fix it"):
        """Starts a race, up to where each agent is at work."""
        self.say(command)
        entrants = [each.connect() for each in self.make_worktrees()]
        assert self.advance() == []
        for each in entrants:
            self.begin_turn(each)
        return entrants

    def begin_turn(self, entrant):
        entrant.deliver()
        entrant.start_turn()
        entrant.report()
        self.advance()

    def finish(self, entrant, changes=CHANGES, **fields):
        """Ends an entrant's turn, and measures it. Returns the new messages in the first topic."""
        entrant.end_turn(**fields)
        entrant.report()
        return self.advance() + self.answer("measure", entrant.key, changes=changes)

    def keep(self, entrant):
        """Returns the offer to remove the entrants."""
        self.chat.tap(self.card, f"Keep {entrant.key}")
        return self.answer(
            "keep", entrant.key, text=f"Kept {entrant.key}.", changes=replace(CHANGES, is_kept=True)
        )[-1]
