"""Three hosts under load, taking a seeded series of faults of machines, links and the database.

Each fault lasts until it has had its effect, such as a takeover. The next may begin while a machine boots.
"""

import contextlib
import itertools
import random
import time
from collections import Counter

from tests.chaos import checker
from tests.chaos.churn import Churn
from tests.chaos.fault_run import FaultRun
from tests.chaos.hosts.network import DATABASE, TELEGRAM
from tests.chaos.timeline import POLL_S, until
from tests.support.cluster import HANDLER, SCRIPTED, query, wait_for
from topicbus_shared.base.errors import StoreLost
from topicbus_shared.base.ids import workspace_id
from topicbus_shared.journal.schema import journal_file

LEASE_S = 2
# Each is a method of `HostChaos`, with how many of a hundred faults it makes.
FAULTS = {
    "machine_killed": 16,
    "machine_frozen": 16,
    "leader_stopped": 6,
    "cut_from_database": 12,
    "cut_from_telegram": 8,
    "cut_from_peers": 8,
    "database_restarted": 4,
    "database_crashed": 5,
    "database_unreachable": 3,
    "commit_reply_lost": 14,
    "clock_set": 8,
}
WORKSPACES = {"desk": ("api", "acp"), "attic": ("web", "docs"), "cellar": ("lab", "ops")}
MOVE = ("docs", "ops")  # From one host to another.
_CHURN_REST_S = 15
_CLOCK_ERRORS_S = (-86_400, -420, -30, 30, 3600, 86_400)
_PROMPTS_FOR_S = 3.0  # A fault's prompts are spread over this time, from just before it.
_EFFECT_WITHIN_S = 60


def schedule(seed, count):
    faults = list(itertools.islice(itertools.cycle(Counter(FAULTS).elements()), -(-count // 100) * 100))
    return random.Random(seed).sample(faults, count)


class HostChurn(Churn):
    """Its follower and commands use the first host's home from outside, so no fault kills them."""

    def _leave(self):
        self.workspace.process.stop()  # No host could prove it dead, so a kill would allow no cleanup.

    def _is_unfenced(self):
        with contextlib.suppress(StoreLost):
            return super()._is_unfenced()


class HostChaos(FaultRun):
    def __init__(self, site, seed, has_churn=True):
        super().__init__(cluster := site.cluster, seed)
        cluster.configure(lease=LEASE_S, send_rate=500, activity="", dashboard="")
        self.site = site
        self.findings = []
        self.diary = []  # Each fault's time, name and leader.
        site.start()
        for host, error_s in zip(site.hosts, (0, 3600, -420), strict=True):
            host.set_clock(error_s)
            for name in WORKSPACES[host.name]:
                runner = ("--acp", SCRIPTED) if name == "acp" else HANDLER
                self.workspaces[name] = workspace = cluster.workspace(name, *runner)
                host.workspaces.append(workspace)
                host.start_follower(workspace)
        wait_for(lambda: all(workspace.messages for workspace in self.workspaces.values()))
        cluster.env |= site.hosts[0].env
        self.churn = HostChurn(cluster, seed, self.sent, self.kills, _CHURN_REST_S) if has_churn else None

    def run(self, faults, prompts, progress=lambda: None):
        self._progress = progress
        self._timeline.later(0, self._strike_in_turn, faults, -(-prompts // len(faults)))
        with self.churn.running(self._tick) if self.churn else contextlib.nullcontext():
            while self._timeline:
                self._tick()
        self._settle(but=set())
        return self.history()

    def history(self):
        workspaces, lives = list(self.workspaces.values()), {}
        if self.churn:
            workspaces.append(self.churn.workspace)
            lives["churn"] = self.churn.life
        history = checker.observe(self.cluster, workspaces, self.sent, self.kills, [MOVE], lives)
        # A lost machine's poll waits on at Telegram, and the next leader's rightly ends it.
        history.conflicts = 0
        history.callers = [(call.host, call.method) for call in self.site.telegram.calls]
        return history

    def faults(self, history):
        return [*self.findings, *super().faults(history)]

    def _violations(self, history):
        return checker.violations(history)

    def _tick(self):
        self._timeline.run_for(POLL_S)
        self._progress()

    def _strike_in_turn(self, faults, prompts_each):
        for fault in faults:
            for _ in range(prompts_each):
                self._timeline.later(self._rng.uniform(0, _PROMPTS_FOR_S), self._any_prompt)
            if self._rng.random() < 0.2:
                self._timeline.later(self._rng.uniform(0, 0.6), self._move)
            yield self._rng.uniform(0.1, 0.6)
            self.diary.append((time.monotonic(), fault, (leader := self.site.leader()).name))
            yield from getattr(self, fault)(leader)
            self.done[fault] += 1
            if self.findings:
                return

    def _any_prompt(self):
        name = self._rng.choice(list(self.workspaces))
        verb = self._rng.choices(["say", f"nap {self._rng.uniform(0, 0.25):.2f}", "long"], [60, 35, 5])[0]
        self.prompt(name, "say" if name == "acp" else verb)

    def _move(self):
        source, target = MOVE
        for verb in ("nap 1", "say"):  # So that there is something to move.
            self.prompt(source, verb)
        self.workspaces[source].say(f"/move {target}")

    def _expect(self, condition, otherwise):
        """A step that waits for a condition. If that never holds, `otherwise` is a finding."""
        gives_up_at = time.monotonic() + _EFFECT_WITHIN_S
        yield from until(lambda: condition() or time.monotonic() > gives_up_at)
        if not condition():
            self.findings.append(f"{otherwise}, in fault {len(self.diary)}: {self.diary[-1]}")

    def _next_epoch(self, but=None):
        since, sim = self.diary[-1][0], self.cluster.sim
        yield from self._expect(lambda: self.site.first_poll(since, but), "no other leader polled")
        # A leader also calls getMe now and then, but it sets the menu only as its epoch begins.
        yield from self._expect(lambda: sim.calls("setMyCommands")[-1].at > since, "no epoch began")

    # The faults. Each gets the host that leads.

    def machine_killed(self, host):
        self.site.kill(host)
        self.kills.update(workspace.name for workspace in host.workspaces)
        yield from self._next_epoch(but=host)
        self.site.boot(host)

    def machine_frozen(self, host):
        """Some thaw just as the lease runs out, and the rest once another leads."""
        self.site.freeze(host)
        if self._rng.random() < 0.3:
            yield self._rng.uniform(0.85, 1.1) * LEASE_S
        else:
            yield from self._next_epoch(but=host)
        self.site.thaw(host)
        # It may or may not still lead. The next fault must fall on the host that does.
        since = time.monotonic()
        self._any_prompt()
        yield from self._expect(
            lambda: self.cluster.sim.calls("getUpdates")[-1].at > since, "no leader polled after a thaw"
        )

    def leader_stopped(self, host):
        host.stop_leader()
        yield from self._expect(lambda: not host.process.running, "the leader did not stop")
        yield from self._next_epoch(but=host)
        host.start_leader()

    def cut_from_database(self, host):
        yield from self._cut(host, [DATABASE], self._next_epoch(but=host))

    def cut_from_telegram(self, host):
        yield from self._cut(host, [TELEGRAM], self._next_epoch(but=host))

    def cut_from_peers(self, host):
        """It keeps the lease. The cut lasts into the next fault."""
        lasting = iter([self._rng.uniform(1, 3) * LEASE_S])
        self._timeline.later(0, self._cut, host, self.site.peers_of(host), lasting)
        yield LEASE_S / 2

    def database_restarted(self, host, crash=False):
        yield from self._outage(lambda: self.site.server.stop(crash=crash), self.site.server.start)

    def database_crashed(self, host):
        yield from self.database_restarted(host, crash=True)

    def database_unreachable(self, host):
        network, everyone = self.site.network, [each.address for each in self.site.hosts]
        yield from self._outage(
            lambda: network.cut(DATABASE, everyone), lambda: network.heal(DATABASE, everyone)
        )

    def commit_reply_lost(self, host):
        host.database.loses_commit_of = host.address
        self._any_prompt()
        yield from self._expect(lambda: not host.database.loses_commit_of, "the leader committed nothing")
        yield from self._next_epoch()

    def clock_set(self, host):
        self._rng.choice([host, *self.site.hosts]).set_clock(self._rng.choice(_CLOCK_ERRORS_S))
        yield 1

    def _cut(self, host, others, lasting):
        self.site.network.cut(host.address, others)
        yield from lasting
        self.site.network.heal(host.address, others)

    def _outage(self, begin, end):
        """While the database is away, nothing is confirmed, a follower works on, and `status` says why."""
        host = self._rng.choice(self.site.hosts)
        workspace, sim = host.workspaces[0], self.cluster.sim
        (workspace.path / "released").unlink(missing_ok=True)
        for verb in ("hold", "say"):
            self.prompt(workspace.name, verb)
        held, behind = (message.text for message in self.sent[workspace.name][-2:])
        journal = journal_file(host.home.workspace(workspace_id(str(workspace.path), workspace.name)))
        count = f"SELECT count(*) FROM queue WHERE instr(CAST(body AS BLOB), CAST('{behind}' AS BLOB))"
        yield from self._expect(
            lambda: held in workspace.started and query(journal, count), "no prompt reached its follower"
        )

        begin()
        self._any_prompt()
        sent_before = self._count_sent() - 1
        workspace.release()
        status = host.spawn("status")
        yield from self._expect(lambda: behind in workspace.started, "a follower waited for the database")
        yield from self._expect(lambda: not status.running, "`status` hung")
        if "Cannot use the database" not in status.log:
            self.findings.append(f"`status` did not blame the database, in {status.log_file.name}")
        if sim.pending_updates() < self._count_sent() - sent_before:
            self.findings.append(f"an update was confirmed without the database, in fault {len(self.diary)}")
        self.diary.append((time.monotonic(), "the database is back", ""))
        end()
        yield from self._next_epoch()

    def _count_sent(self):
        return sum(len(self.sent[name]) for name in self.workspaces)
