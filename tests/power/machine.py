"""A cluster whose home and workspaces are on a `Disk`. The simulator and all logs are off it, and live on."""

import contextlib
import subprocess
from pathlib import Path

import psutil

from tests.power.disk import Disk
from tests.support import warm
from tests.support.cluster import TOPICBUS, Cluster, is_running, wait_for


class Machine(Cluster):
    """With `warm_server`, it forks its commands from that server, which must have the shim preloaded.

    Nothing here may open a store, as `status` does: this process has no shim, and would recover the WAL.
    """

    def __init__(self, root, shim, warm_server=None, *, syncs=True):
        super().__init__(root)
        self.disk = Disk(self.root / "disk", shim, syncs=syncs)
        self.disk.root.mkdir()
        self.warm_server = warm_server
        self.env |= self.disk.env | {"PYTHONPATH": str(Path(__file__).parent)}
        self.configure(home=self.disk.root / "state" / "topicbus")  # Neither directory exists yet.
        # Calls go by priority, as by default. At Telegram's own rate a run would take hours.
        self.configure(send_rate=500, activity="", dashboard="")

    def popen(self, command, **options):
        if self.warm_server and command[0] == TOPICBUS:
            return warm.Fork(command, server_path=self.warm_server, **options)
        return subprocess.Popen(command, start_new_session=True, **options)

    def lose_power(self, loss, rng):
        """Ends every process, and leaves on the disk what survives."""
        self.disk.cut()
        stopped = set()
        while running := set(self.descendants()) - stopped:  # First, so that none sees another die.
            for process in running:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.suspend()
            stopped |= running
        for process in self.processes:
            process.kill()
        while left := self.descendants():
            for process in left:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            wait_for(lambda left=left: not any(is_running(process.pid) for process in left), every_s=0.002)
        self.disk.lose(loss, rng)

    def close(self):
        self.disk.cut()
        super().close()
        self.disk.close()
