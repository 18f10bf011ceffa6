"""Real processes under load, taking a seeded schedule of kills, freezes and API faults."""

import contextlib
import itertools
import random
import shlex
import signal
import sys
import time
from collections import Counter, deque

import psutil

from tests.chaos import agent, checker, checks, git_user
from tests.chaos.churn import Churn
from tests.chaos.fault_run import FaultRun
from tests.chaos.modes import QUICK
from tests.chaos.phone import Phone, log_of
from tests.chaos.schedule_user import ScheduleUser
from tests.chaos.timeline import POLL_S, until
from tests.chaos.user import SCENES, User
from tests.support.cluster import HANDLER, SCRIPTED, free_port
from topicbus_shared.process.leader_record import current_leader

FAULTS = ("429", "500", "502", "html", "lost_reply", "hang", "hang_after")
METHODS = ("sendMessage",) * 6 + ("getUpdates",) * 3 + ("editMessageText", "sendDocument", "getFile")
NAMES = ("source", "plain", "acp", "target", "far")  # These get the plain prompts.
AGENTS = ("agent", "far-agent")  # These get the scenes.
REPO = "repo"  # This one is in git.
TIMED = "timed"  # This one gets the schedules.
JOINED = ("far", "far-agent")  # These are on another machine, and come over TCP.
MOVES = (("source", "target"), ("far", "target"))
MAX_LOADING = 4


def schedule(seed, prompts, kills, mode=QUICK):
    """(seconds from the start, action, arguments), in order. The same seed gives the same list."""
    rng = random.Random(seed)
    span_s = kills * mode.kill_every_s
    events = []

    def add(count, action, arguments):
        events.extend((rng.uniform(0, span_s), action, arguments()) for _ in range(round(count)))

    def victim():
        return rng.choice([*NAMES, *AGENTS, REPO, TIMED, *["leader"] * 4, "standby"])

    def prompt():
        verb = rng.choices(["say", f"nap {rng.uniform(0, 0.25):.2f}", "long"], [60, 35, 5])[0]
        name = rng.choice(NAMES)
        return name, "say" if name == "acp" else verb

    def down_s():
        return rng.choice([0, 0, 0.3, 1, 4])

    # Each scene comes once before any comes twice, so that a short run has them all.
    scenes = itertools.chain(SCENES, itertools.cycle(Counter(SCENES).elements()))
    add(prompts, "prompt", prompt)
    add(kills * mode.scenes_per_kill, "scene", lambda: (rng.choice(AGENTS), next(scenes)))
    add(kills - kills // 4, "kill", lambda: (victim(), down_s()))
    add(kills // 4, "aim", lambda: (victim(), down_s()))
    add(kills // 5, "pause", lambda: (victim(), rng.choice([0.1, 0.5, 1, 1, mode.long_pause_s])))
    add(kills * mode.faults_per_kill, "fault", lambda: (rng.choice(FAULTS), rng.choice(METHODS)))
    add(max(1, kills * mode.scenes_per_kill / 10), "move", lambda: (*rng.choice(MOVES), rng.random() < 0.3))
    return sorted(events)


class Chaos(FaultRun):
    def __init__(self, cluster, seed, mode=QUICK):
        mode.configure(cluster)
        cluster.configure(listen=f"127.0.0.1:{free_port()}")
        super().__init__(cluster, seed)
        self._down = set()  # The leaders that a restart is scheduled for.
        self._aimed = []  # The kills that wait for the user's next act.

        self.leaders = [cluster.lead(), cluster.spawn("leader")]
        git_user.prepare(cluster.root / REPO)
        for name in (*NAMES, *AGENTS, REPO, TIMED):
            self._follow(name)
        self.stuck = cluster.follow("stuck")
        self.churn = Churn(cluster, seed, self.sent, self.kills, mode.rest_s)
        self.users = {
            name: User(Phone(self.workspaces[name], self._strike), self._timeline, self._rng)
            for name in AGENTS
        }
        self.users[REPO] = git_user.GitUser(
            Phone(self.workspaces[REPO], self._strike), self._rng, mode.rest_s
        )
        self.users[TIMED] = ScheduleUser(Phone(self.workspaces[TIMED], self._strike), self._rng, mode)

    def _follow(self, name):
        runner = ("--acp", SCRIPTED) if name == "acp" else HANDLER
        if name not in NAMES:
            log = str(log_of(self.cluster, name))
            runner = ("--acp", shlex.join([sys.executable, "-S", agent.__file__, log]))
        self.workspaces[name] = workspace = self.cluster.workspace(name, *runner, promote=True)
        arguments = workspace.arguments
        if name == JOINED[0]:  # Only a machine's first follower needs a code.
            workspace.arguments = (*arguments, "--join", self.cluster.invite("--name", "laptop"))
        self._start(name, wait=True)
        workspace.arguments = arguments

    def _start(self, name, wait=False):
        self.workspaces[name].start(wait, **(self.cluster.far("laptop") if name in JOINED else {}))

    def run(self, events, progress=lambda: None):
        """Returns the history. One workspace stays frozen until all the others have finished."""
        self.stuck.process.pause()
        self.sent["stuck"].append(self.stuck.say("say stuck"))
        self._events = deque(events)
        self._timeline.later(0, self._feed)
        timed = self.users[TIMED]
        for work in (self.users[REPO].work, timed.schedule_one_offs, timed.schedule_repeats):
            self._timeline.later(0, work, lambda: not self._events)
        self._progress = progress
        with self.churn.running(self._tick):
            while self._events:
                self._tick()
            self.cluster.sim.clear_faults()
        if self._settle(but={"say stuck"}):
            self.stuck.process.resume()
            self._settle(but=set())
        else:
            del self.sent["stuck"]  # It stays frozen, so its prompt is no finding.
        return self.history()

    def _feed(self):
        """Starts each event at its time, but stops the clock while many processes are still loading.

        On a busy machine, kills would otherwise fall on nothing but imports.
        """
        clock_s, read_at = 0, time.monotonic()
        while self._events:
            yield POLL_S / 5
            now = time.monotonic()
            processes = [*self.leaders, *(workspace.process for workspace in self.workspaces.values())]
            if sum(each.running and not each.log_file.stat().st_size for each in processes) < MAX_LOADING:
                clock_s += now - read_at
            read_at = now
            while self._events and self._events[0][0] <= clock_s:
                _, action, arguments = self._events.popleft()
                self._timeline.later(0, getattr(self, action), *arguments)

    def _tick(self):
        self._timeline.run_for(POLL_S)
        self._revive_leaders(after_s=1)
        for user in self.users.values():
            user.look()
        self._progress()

    def history(self):
        workspaces = [*(self.workspaces[name] for name in NAMES), self.stuck, self.churn.workspace]
        return checker.observe(
            self.cluster, workspaces, self.sent, self.kills, MOVES, {"churn": self.churn.life}
        )

    def stories(self):
        return {name: user.story(self.kills[name]) for name, user in self.users.items()}

    # The actions of a schedule

    def scene(self, name, scene):
        return getattr(self.users[name], scene)()

    def kill(self, victim, down_s):
        while not self._signal(self._find(victim), signal.SIGKILL):
            yield 0.2
        self.kills[victim] += 1
        if victim in self.workspaces:
            self.workspaces[victim].process.exit_status()
            self._timeline.later(down_s, self._start, victim)
        elif down_s == 4:  # Now and then no standby is left either, so that a follower must promote one.
            for leader in self.leaders:
                leader.kill()
            self._revive_leaders(after_s=down_s)

    def aim(self, victim, down_s):
        """A kill that waits for the user's next act, since chance seldom hits the moment after a tap."""
        self._aimed.append(kill := [down_s])
        yield 5
        if kill:  # The user has done nothing, so it falls on anyone.
            yield from self.kill(victim, kill.pop())

    def _strike(self, name):
        self._aimed = [kill for kill in self._aimed if kill]
        if self._aimed:
            self.done["aimed kills"] += 1
            delay_s = self._rng.uniform(0, self._rng.choice([0.02, 0.1, 0.4]))
            victim = self._rng.choice([name, "leader"])
            self._timeline.later(delay_s, self.kill, victim, self._aimed[0].pop())

    def pause(self, victim, seconds):
        if self._signal(process := self._find(victim), signal.SIGSTOP):
            self.done["freezes"] += 1
            self._timeline.later(seconds, self._signal, process, signal.SIGCONT)

    def fault(self, kind, method):
        self.done["API faults"] += 1
        self.cluster.sim.fail(kind, method)

    def move(self, source, target, from_terminal):
        self.done["moves"] += 1
        for verb in ("nap 1", "say"):  # So that there is something to move.
            self.prompt(source, verb)
        if from_terminal:
            process = self.cluster.spawn("move", source, target)
            yield from until(lambda: not process.running)
        else:
            self.workspaces[source].say(f"/move {target}")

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
                self._timeline.later(after_s, self._start_leader, index)

    def _start_leader(self, index):
        self.leaders[index] = self.cluster.spawn("leader")
        self._down.remove(index)

    # The verdict

    def _violations(self, history):
        return checker.violations(history) + [
            f"{found} in {name}"
            for name, story in self.stories().items()
            for found in checks.violations(story)
        ]

    def faults(self, history):
        return [*super().faults(history), *self.users[REPO].damage()]
