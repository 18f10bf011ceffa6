"""One more workspace, which keeps leaving, having its topic cleaned up, and coming back."""

import contextlib
import itertools
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tests.chaos.checker import Moment, unfinished
from tests.support.cluster import wait_for

EXTRA_ROUNDS = 20


class Churn:
    def __init__(self, cluster, seed, sent, kills, rest_s=2):
        self.cluster = cluster
        self.workspace = cluster.follow("churn")
        self.life = []
        self._rng = random.Random(seed)
        self._sent = sent["churn"]
        self._kills = kills
        self._rest_s = rest_s
        self._stop = threading.Event()
        self._numbers = itertools.count()

    @contextlib.contextmanager
    def running(self, meanwhile=lambda: time.sleep(0.05)):
        """In a thread, since its steps wait for the system. It ends with its follower online.

        `meanwhile` is called again and again while the last round is waited for.
        """
        stop = self._stop

        def repeat():
            while not stop.is_set():
                self._leave_and_return()
            # While others are down no review is confirmed, so a short run might check no deletion at all.
            for _ in range(EXTRA_ROUNDS):
                if not self.cluster.sim.calls("deleteForumTopic"):
                    self._leave_and_return()

        with ThreadPoolExecutor(1) as pool:
            work = pool.submit(repeat)
            try:
                yield
            finally:
                stop.set()
            while not work.done():
                meanwhile()
            work.result()

    def _leave_and_return(self):
        rng, workspace = self._rng, self.workspace
        for _ in range(3):
            self._prompt()
        if self._stop.wait(rng.uniform(0, self._rest_s)):  # In the last rounds, let nothing need the topic.
            wait_for(lambda: not unfinished(workspace, self._sent), 120, 0.1)
        self._kills["churn"] += 1
        self._leave()
        if rng.random() < 0.3:
            self.cluster.sim.fail(rng.choice(["502", "429", "lost_reply", "hang_after"]), "deleteForumTopic")

        reviewed = self.cluster.run("cleanup", "--json")
        review = json.loads(reviewed.stdout) if reviewed.returncode == 0 else {"candidates": []}
        # Another workspace may be down for a moment, and the other steps need its topic.
        if [each["name"] for each in review["candidates"]] == ["churn"]:
            if rng.random() < 0.2:
                self._prompt()
            self.life.append(Moment(time.monotonic(), "consent", unfinished(workspace, self._sent)))
            for _ in range(rng.choice([1, 2])):
                # It waits for the deletion, and each new leader starts that wait again.
                self.cluster.run("cleanup", "--confirm", review["id"], timeout_s=600)
        wait_for(self._is_unfenced, 120)

        workspace.start(wait=False)
        wait_for(lambda: workspace.topic and workspace.is_online(), 120)
        self.life.append(Moment(time.monotonic(), "online"))

    def _leave(self):
        self._rng.choice([self.workspace.process.kill, self.workspace.process.stop])()

    def _prompt(self):
        self._sent.append(self.workspace.say(f"say churn-{next(self._numbers)}"))

    def _is_unfenced(self):
        fences = self.cluster.status()["fences"]
        if any(fence["unknown"] for fence in fences):
            self.cluster.run("cleanup", "--kept" if self.workspace.topic else "--gone", "churn")
        return not fences
