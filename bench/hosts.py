"""How long Telegram goes unpolled when the leading host is lost, with the default `lease`."""

import contextlib
import random
import subprocess
import tempfile
import time
from pathlib import Path

from bench.report import against, row, spread
from tests.chaos.hosts.network import isolated
from tests.support.cluster import Cluster, wait_for
from topicbus_shared.config.settings import Settings

ROUNDS = 5


def hosts() -> None:
    subprocess.run(isolated("bench.hosts"), check=True)


def measure() -> None:
    from tests.chaos.hosts.machines import Site  # Only this part needs psycopg.

    with (
        tempfile.TemporaryDirectory() as root,
        contextlib.closing(Cluster(Path(root))) as cluster,
        contextlib.closing(Site(cluster)) as site,
    ):
        site.start()
        for host in site.hosts:
            host.workspaces.append(workspace := cluster.workspace(f"on-{host.name}"))
            host.start_follower(workspace)
        wait_for(lambda: all(host.workspaces[0].messages for host in site.hosts))

        def until_next_poll_s(*, is_clean: bool) -> float:
            time.sleep(1 + random.random())  # Let the machine go quiet, and vary the phase of the renewals.
            host, began = site.leader(), time.monotonic()
            host.stop_leader() if is_clean else site.kill(host)
            poll = wait_for(lambda: site.first_poll(began, but=host))
            host.process.exit_status()
            host.start_leader() if is_clean else site.boot(host)
            host.process.wait_until(host.is_serving, f"{host.name} to stand by")
            return float(poll.at - began)

        for name, is_clean, limit_s in (("lost", False, Settings().lease + 1), ("stopped", True, 1)):
            times = [until_next_poll_s(is_clean=is_clean) for _ in range(ROUNDS)]
            row(f"The leading host is {name}", spread(times), against(max(times), limit_s, "s at worst"))


if __name__ == "__main__":
    measure()
