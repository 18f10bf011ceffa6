"""The command's side of `topicbus restart`: it asks the supervisor, and tells the user how far that is."""

import contextlib
import os
import time
from collections.abc import Callable

import psutil

from topicbus.supervisor.lock import is_up_running
from topicbus_follower.ownership import has_registered
from topicbus_shared.base.errors import Rejected, TopicbusError
from topicbus_shared.base.files import Lock
from topicbus_shared.config.home import WORKSPACE_VARIABLE, Home
from topicbus_shared.config.host_file import find_store_url
from topicbus_shared.process import drain
from topicbus_shared.process.birth import Liveness, liveness
from topicbus_shared.process.leader_record import current_leader
from topicbus_shared.process.supervisor_record import (
    RESTART_SIGNAL,
    SupervisedFollower,
    UpRecord,
    current_supervisor,
)

_POLL_S = 0.05
_SLOW_POLL_S = 0.25  # For followers, which may take hours.
_RECORD_WAIT_S = 2.0  # A supervisor writes its record just after it has taken its lock.
_ANSWER_WAIT_S = 20.0
_UNDER_WAY = "Another restart is under way. Try again in a few seconds, once it has replaced the leader."

Say = Callable[[str], None]


class Restart:
    """One run of `topicbus restart`."""

    def __init__(self, home: Home, say: Say) -> None:
        self.is_requested = False
        self._home = home
        self._say = say
        self._supervisor = _find_supervisor(home)
        self._online: set[int] = set()

    def replace_supervisor_and_leader(self) -> None:
        lock = Lock(self._home.state / "restart.lock")
        if not lock.try_acquire():
            raise Rejected(_UNDER_WAY)
        try:
            if (before := self._read()).is_restarting:
                raise Rejected(_UNDER_WAY)
            self.is_requested = True
            with contextlib.suppress(ProcessLookupError):
                os.kill(before.birth.pid, RESTART_SIGNAL)
            self._say("Checking the installed code and the config.")
            after = self._wait_for_answer(before)
        finally:
            lock.release()
        if after.failure:
            raise Rejected(after.failure)
        build = f"{after.build}, as before" if after.build == before.build else after.build
        leader = current_leader(self._home)
        if leader and leader.birth.pid == after.leader_pid:
            role = "this machine's leader or standby" if find_store_url(self._home) else "the leader"
            self._say(f"Replaced the supervisor and {role}. They run build {build}.")
            return
        self._say(f"Replaced the supervisor. It runs build {build}.")
        if leader:
            self._say(
                f"A standby that `up` did not start (pid {leader.birth.pid}) has taken over as the leader. "
                "Stop it, and the new leader takes over."
            )

    def wait_for_followers(self) -> None:
        """Says what becomes of each follower, until none is left to wait for. Raises if any has failed."""
        said: dict[str, str] = {}
        names: dict[str, str] = {}
        ancestors = {process.pid for process in psutil.Process().parents()}
        while True:
            followers, is_done, failed = self._read().followers, True, []
            for follower in followers:
                if follower.is_outdated and _runs_this_command(follower, ancestors):
                    news = "is replaced after its turn, in which this command runs."
                elif follower.is_outdated:
                    what = drain.waiting_for(self._home, follower.pid or 0)
                    news, is_done = what and f"waiting for {what}.", False
                elif self._is_online(follower):
                    news = f"running, pid {follower.pid}."
                elif follower.failure:
                    news = f"failed. {follower.failure}"
                    failed.append(follower.name)
                else:
                    news, is_done = "starting." if follower.pid else "", False
                names[follower.key] = follower.name
                if news and said.get(follower.key) != news:
                    said[follower.key] = news
                    self._say(f"{follower.name}: {news}")
            for key in names.keys() - {follower.key for follower in followers}:
                name = names.pop(key)
                if not said.pop(key, "").startswith("running"):  # One that was back has only fallen asleep.
                    self._say(f"{name}: stopped.")
            if is_done:
                break
            time.sleep(_SLOW_POLL_S)
        if failed:
            raise TopicbusError(
                f"The restart is done, but `up` is still trying to start {', '.join(failed)}."
            )
        self._say("Done.")

    def _wait_for_answer(self, before: UpRecord) -> UpRecord:
        deadline = time.monotonic() + _ANSWER_WAIT_S
        while (record := self._read()).restarts == before.restarts or record.is_restarting:
            if record.restarts == before.restarts and time.monotonic() > deadline:
                raise TopicbusError(
                    f"`topicbus up` (pid {before.birth.pid}) does not answer. It may be suspended, or its "
                    "disk may be full: see its log. It may still restart later."
                )
            time.sleep(_POLL_S)
        return record

    def _read(self) -> UpRecord:
        record = current_supervisor(self._home)
        if record is None or record.birth != self._supervisor.birth:
            raise TopicbusError("`topicbus up` has stopped before the restart was done. Its log says why.")
        return record

    def _is_online(self, follower: SupervisedFollower) -> bool:
        if follower.pid is None:
            return False
        if follower.pid not in self._online:
            directory = self._home.workspace(follower.key)
            # A worktree's key is not its workspace's id, so its journal has to be looked for.
            directories = [directory] if directory.exists() else directory.parent.glob("*")
            if any(has_registered(each, follower.pid) for each in directories):
                self._online.add(follower.pid)
        return follower.pid in self._online


def _find_supervisor(home: Home) -> UpRecord:
    """Finds a supervisor that is known to take `RESTART_SIGNAL`, or says why there is none."""
    deadline = time.monotonic() + _RECORD_WAIT_S
    while is_up_running(home):
        record = current_supervisor(home)
        if record and liveness(record.birth) is Liveness.ALIVE:
            return record
        if time.monotonic() < deadline:
            time.sleep(_POLL_S)
        elif record:
            raise Rejected(
                "`topicbus up` runs out of reach, as in a container. Run `topicbus restart` there."
            )
        else:
            raise Rejected(
                "The running `topicbus up` is stopping, or is of a version that cannot restart in place. "
                "When `topicbus status` shows no workspace at work, stop it and start it again, or restart "
                "its service."
            )
    raise Rejected(
        "`topicbus up` is not running for this home, so there is nothing to restart. Start it, or install "
        "it with `topicbus service install`. Restart a process that you started yourself by hand."
    )


def _runs_this_command(follower: SupervisedFollower, ancestors: set[int]) -> bool:
    """Checks for an agent that restarts topicbus, and would wait for its own turn for ever."""
    return follower.pid in ancestors or follower.key == os.environ.get(WORKSPACE_VARIABLE)
