"""Real processes under load, taking a seeded schedule of kills, pauses and API faults."""

import contextlib
import heapq
import itertools
import random
import signal
import time
from collections import Counter, defaultdict

import psutil

from tests.chaos import checker
from tests.chaos.churn import Churn
from tests.support.cluster import SCRIPTED, wait_for
from topicbus_shared.process.leader_record import current_leader

KILL_EVERY_S = 0.9
FAULTS = ("429", "500", "502", "html", "lost_reply", "hang", "hang_after")
METHODS = ("sendMessage",) * 6 + ("getUpdates",) * 3
NAMES = ("source", "plain", "acp", "target")


def schedule(seed, prompts, kills):
    """(seconds from the start, action, arguments), in order. The same seed gives the same list."""
    rng = random.Random(seed)
    span_s = kills * KILL_EVERY_S
    events = []

    def add(count, action, arguments):
        events.extend((rng.uniform(0, span_s), action, arguments()) for _ in range(count))

    def victim():
        return rng.choice([*NAMES, "leader", "leader", "leader", "standby"])

    def prompt():
        verb = rng.choices(["say", f"nap {rng.uniform(0, 0.25):.2f}", "long"], [60, 35, 5])[0]
        name = rng.choice(NAMES)
        return name, "say" if name == "acp" else verb

    add(prompts, "prompt", prompt)
    add(kills, "kill", lambda: (victim(), rng.choice([0, 0, 0.3, 1, 4])))
    add(kills // 4, "pause", lambda: (victim(), rng.choice([0.1, 0.5, 1, 3.5])))
    add(kills, "fault", lambda: (rng.choice(FAULTS), rng.choice(METHODS)))
    add(max(1, kills // 10), "move", tuple)
    return sorted(events)


class Chaos:
    def __init__(self, cluster, seed):
        cluster.configure(frozen_after=2, request_timeout=1.5, poll_timeout=1)
        # Calls go by priority, as by default. At Telegram's own rate a run would take hours.
        cluster.configure(send_rate=500, activity="", dashboard="")
        self.cluster = cluster
        self.leaders = [cluster.lead(), cluster.spawn("leader")]
        runners = {"acp": ("--acp", SCRIPTED)}
        self.workspaces = {name: cluster.follow(name, *runners.get(name, ()), promote=True) for name in NAMES}
        self.stuck = cluster.follow("stuck")
        self.sent = defaultdict(list)
        self.kills = Counter()
        self.churn = Churn(cluster, seed, self.sent, self.kills)
        self.done = Counter()
        self._due = []  # A heap of (time, tiebreak, function, arguments).
        self._numbers = itertools.count()
        self._down = set()  # Those that a restart is scheduled for.

    def run(self, events):
        """Returns the history. One workspace stays frozen until all the others have finished."""
        self.stuck.process.pause()
        self.sent["stuck"].append(self.stuck.say("say stuck"))
        for at_s, action, arguments in events:
            self._later(at_s, getattr(self, action), *arguments)
        with self.churn.running():
            while self._due:
                time.sleep(max(0, self._due[0][0] - time.monotonic()))
                _, _, function, arguments = heapq.heappop(self._due)
                function(*arguments)
                self._revive_leaders(after_s=1)
            self.cluster.sim.clear_faults()
        self._settle(but={"say stuck"})
        self.stuck.process.resume()
        self._settle(but=set())
        return self.history()

    def history(self):
        workspaces = [*self.workspaces.values(), self.stuck, self.churn.workspace]
        return checker.observe(
            self.cluster,
            workspaces,
            self.sent,
            self.kills,
            [("source", "target")],
            {"churn": self.churn.life},
        )

    def prompt(self, name, verb):
        self.sent[name].append(self.workspaces[name].say(f"{verb} {next(self._numbers)}"))

    def kill(self, victim, down_s):
        if not self._signal(self._find(victim), signal.SIGKILL):
            self._later(0.2, self.kill, victim, down_s)
            return
        self.kills[victim] += 1
        if victim in self.workspaces:
            self.workspaces[victim].process.exit_status()
            self._later(down_s, self.workspaces[victim].start, False)
        elif down_s == 4:  # Now and then no standby is left either, so that a follower must promote one.
            for leader in self.leaders:
                leader.kill()
            self._revive_leaders(after_s=down_s)

    def pause(self, victim, seconds):
        if self._signal(process := self._find(victim), signal.SIGSTOP):
            self.done["pauses"] += 1
            self._later(seconds, self._signal, process, signal.SIGCONT)

    def fault(self, kind, method):
        self.done["API faults"] += 1
        self.cluster.sim.fail(kind, method)

    def move(self):
        self.done["moves"] += 1
        self.workspaces["source"].say("/move target")

    def _later(self, delay_s, function, *arguments):
        heapq.heappush(self._due, (time.monotonic() + delay_s, next(self._numbers), function, arguments))

    def _find(self, victim):
        record = current_leader(self.cluster.home)
        leading = [record.birth.pid] if record else []
        if victim == "leader":
            pids = leading
        else:
            ours = self.leaders if victim == "standby" else [self.workspaces[victim].process]
            pids = [each.pid for each in ours if each.running and each.pid not in leading]
        with contextlib.suppress(psutil.NoSuchProcess):
            return psutil.Process(pids[0]) if pids else None
        return None

    def _signal(self, process, number):
        with contextlib.suppress(psutil.NoSuchProcess):  # psutil never signals a pid that was reused.
            return process is not None and process.send_signal(number) is None
        return False

    def _revive_leaders(self, after_s):
        for index, leader in enumerate(self.leaders):
            if not leader.running and index not in self._down:
                self._down.add(index)
                self._later(after_s, self._start_leader, index)

    def _start_leader(self, index):
        self.leaders[index] = self.cluster.spawn("leader")
        self._down.remove(index)

    def _settle(self, but):
        """Waits for as long as the bot keeps writing. What is still missing then, the checker reports."""
        while True:
            sends = len(self.cluster.sim.calls("sendMessage"))  # First, or the last send could slip past.
            history = self.history()
            if not [found for found in checker.violations(history) if found.partition(": ")[2] not in but]:
                return
            try:
                wait_for(lambda sends=sends: len(self.cluster.sim.calls("sendMessage")) > sends, 30, 0.5)
            except AssertionError:
                self.done["stalls"] += 1
                return

    def faults(self, history):
        """The checker's findings, and any process that ended with an error of its own."""
        found = checker.violations(history) + ["work stalled"] * bool(self.done["stalls"])
        for process in self.cluster.processes:
            if process.popen.poll() not in (None, 0, -signal.SIGKILL):
                found.append(f"{process.log_file.name} exited with {process.popen.returncode}")
        for name, log in self.cluster.logs().items():
            found += [
                f"{name} holds {word!r}"
                for word in ("Traceback", "wiped or restored", "Parked")
                if word in log
            ]
        return found
