"""Several hosts on one store, each with a home of its own."""

from tests.support.cluster import free_port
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

    def follow(self, name, *runner):
        return self.cluster.workspace(name, *runner).start(**self.env)

    def _serves(self):
        record = current_leader(self.home)
        return record and record.birth.pid == self.process.pid and record.epoch
