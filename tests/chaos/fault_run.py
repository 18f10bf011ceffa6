"""What every run of random faults has: its prompts, its timeline and its verdict."""

import itertools
import random
import signal
import time
from collections import Counter, defaultdict

from tests.chaos.timeline import Timeline

PATIENCE_S = 90  # Longer than a hung poll and a hung send together.
UPLOAD_PATIENCE_S = 340  # Longer than a hung upload of the largest file.


class FaultRun:
    """A subclass starts the processes, and has `history`, `_violations` and `_tick`."""

    def __init__(self, cluster, seed):
        self.cluster = cluster
        self.workspaces = {}
        self.sent = defaultdict(list)
        self.kills = Counter()
        self.done = Counter()
        self._rng = random.Random(seed)
        self._timeline = Timeline()
        self._numbers = itertools.count()

    def prompt(self, name, verb):
        self.sent[name].append(self.workspaces[name].say(f"{verb} {next(self._numbers)}"))

    def _settle(self, but):
        """Waits until all is well, for as long as the bot keeps writing. Returns whether it came to that."""
        sends, sent_at = 0, time.monotonic()
        while self._timeline or any(
            found.partition(": ")[2] not in but for found in self._violations(self.history())
        ):
            if sends < (sends := len(self.cluster.sim.calls("sendMessage"))):
                sent_at = time.monotonic()
            hung = [call.at for call in self.cluster.sim.calls("sendDocument") if call.status is None]
            if time.monotonic() > max([sent_at + PATIENCE_S, *(at + UPLOAD_PATIENCE_S for at in hung)]):
                self.done["stalls"] += 1
                return False
            for _ in range(10):
                self._tick()
        return True

    def faults(self, history):
        """The checks' findings, and any process that ended with an error of its own."""
        found = self._violations(history)
        found += ["work stalled"] * bool(self.done["stalls"] and (self._timeline or not found))
        for process in self.cluster.processes:
            # A command may be refused, or find no leader.
            allowed = (None, 0, -signal.SIGKILL, *[1] * {"leader", "follow"}.isdisjoint(process.popen.args))
            if process.popen.poll() not in allowed:
                found.append(f"{process.log_file.name} exited with {process.popen.returncode}")
        for name, log in self.cluster.logs().items():
            found += [
                f"{name} holds {word!r}"
                for word in ("Traceback", "wiped or restored", "Parked")
                if word in log
            ]
        return found
