"""Several hosts on one store, each with a home of its own."""

import contextlib

import psutil

from tests.support.cluster import free_port
from topicbus_leader.api import read_status
from topicbus_shared.config.home import find_home
from topicbus_shared.process.leader_record import current_leader

# Beside its home, a further host has only `store`, the token, `machine` and `listen` of its own. `api_url`
# stays set, so that no fault in sharing it could ever aim at Telegram.
_UNSET = ("OWNER", "SEND_RATE", "ACTIVITY", "DASHBOARD")


class HostMachine:
    def __init__(self, cluster, name, is_first=False):
        self.cluster = cluster
        self.env = {"TOPICBUS_MACHINE": name, "TOPICBUS_LISTEN": f"127.0.0.1:{free_port()}"}
        if not is_first:
            self.env |= {f"TOPICBUS_{key}": "" for key in _UNSET}
            self.env["TOPICBUS_HOME"] = str(cluster.root / name)
        self.home = find_home(cluster.env | self.env)
        self.process = None

    def start(self):
        """Starts its leader process, and waits until that leads or relays."""
        self.process = self.cluster.spawn("leader", **self.env)
        self.process.wait_until(self._serves, "it to lead or stand by")
        return self

    def up(self):
        """Starts `topicbus up`, and waits until a leader has heard from it."""
        self.process = self.cluster.spawn("up", **self.env)
        self.process.wait_until(
            lambda: self.process.pid in [each.pid for each in read_status(self.home).supervisors],
            "its supervisor to connect",
        )
        return self

    def power_off(self):
        """Kills every process of its home."""
        suspended = []
        for process in self.cluster.descendants():
            with contextlib.suppress(psutil.NoSuchProcess):
                if find_home(process.environ()) == self.home:
                    process.suspend()  # So that none of them starts or recovers another.
                    suspended.append(process)
        while suspended:
            suspended.pop().kill()
        self.process.exit_status()

    def ok(self, *arguments, **env):
        return self.cluster.ok(*arguments, **self.env | env)

    def refused(self, *arguments):
        return self.cluster.refused(*arguments, **self.env)

    def follow(self, name, *runner):
        return self.cluster.workspace(name, *runner).start(**self.env)

    def _serves(self):
        record = current_leader(self.home)
        return record and record.birth.pid == self.process.pid and record.epoch
