"""Three hosts, their database and their Telegram, each at an address of its own."""

import bisect
import contextlib
import signal
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

from tests.chaos.hosts.network import DATABASE, TELEGRAM, Box, Network
from tests.chaos.hosts.proxies import DatabaseProxy, TelegramProxy
from tests.support import postgres
from tests.support.cluster import SUPPORT, free_port, wait_for
from topicbus_shared.base.files import write_atomically
from topicbus_shared.config.home import find_home

NAMES = ("desk", "attic", "cellar")
_POOLER = """
[databases]
postgres = host=127.0.0.1 port={to_port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = plain
auth_file = users.txt
pool_mode = transaction
server_round_robin = 1
server_login_retry = 1
"""


class Host:
    """One machine: its namespaces, its home, its clock, its leader process and its workspaces."""

    def __init__(self, cluster, name, box, database):
        self.cluster, self.name, self.box, self.database = cluster, name, box, database
        self.address = box.address
        self.workspaces = []
        self.process = None
        self.env = {
            "TOPICBUS_HOME": str(cluster.root / f"home-{name}"),
            "TOPICBUS_MACHINE": name,
            "TOPICBUS_LISTEN": f"{box.address}:7700",
            "TOPICBUS_STORE": f"postgresql://topicbus:{postgres.PASSWORD}@{database.address}/postgres",
            "TEST_CLOCK_ERROR": str(cluster.root / f"{name}.clock"),
            "PYTHONPATH": f"{Path(__file__).with_name('wrong_clock')}:{SUPPORT}",
        }
        self.home = find_home(cluster.env | self.env)
        self.set_clock(0)

    def set_clock(self, error_s):
        write_atomically(Path(self.env["TEST_CLOCK_ERROR"]), str(error_s).encode(), durable=False)

    def spawn(self, *arguments):
        return self.cluster.spawn(*arguments, wrapper=self.box.wrapper, **self.env)

    def start_leader(self):
        self.process = self.spawn("leader")

    def start_follower(self, workspace):
        workspace.process = self.spawn("follow", str(workspace.path), *workspace.arguments)

    def stop_leader(self):
        """Sends SIGTERM past `nsenter`, which would not pass it on."""
        next(each for each in self.box.processes() if each.ppid() == self.process.pid).terminate()

    def is_serving(self):
        return "Leading" in self.process.log or "Standing by" in self.process.log


class Site:
    """The first host reaches PostgreSQL itself, and the others through PgBouncer in transaction mode."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.network = Network()
        with contextlib.ExitStack() as stack:
            self.server = stack.enter_context(contextlib.closing(postgres.PostgresServer(is_durable=True)))
            self.server.start()
            direct = DatabaseProxy(DATABASE, self.server.port)
            pooled = DatabaseProxy(DATABASE, self._start_pooler(stack))
            self.telegram = TelegramProxy(TELEGRAM, urlsplit(cluster.sim.api_url).port)
            cluster.configure(proxy=f"http://{self.telegram.address}")
            self.hosts = []
            for number, name in enumerate(NAMES, 1):
                box = stack.enter_context(contextlib.closing(Box(number)))
                self.hosts.append(Host(cluster, name, box, direct if number == 1 else pooled))
                self.telegram.names[box.address] = name
            self.close = stack.pop_all().close

    def start(self):
        first, *others = self.hosts
        first.start_leader()
        first.process.wait_until(lambda: self.first_poll(0), "the first poll")
        for host in others:
            host.start_leader()
        for host in others:
            host.process.wait_until(host.is_serving, f"{host.name} to stand by")

    def leader(self):
        """The host that last called Telegram as a leader."""
        return self._host(next(call for call in reversed(self.telegram.calls) if call.method != "getMe"))

    def first_poll(self, since, but=None):
        """The first poll of an epoch that began after `since`, on another host than `but`."""
        calls, greeted = self.telegram.calls, set()
        for call in calls[bisect.bisect(calls, (since,)) :]:
            if call.method == "getMe":
                greeted.add(call.host)
            elif call.method == "getUpdates" and call.host in greeted and self._host(call) is not but:
                return call
        return None

    def peers_of(self, host):
        return [other.address for other in self.hosts if other is not host]

    def links_of(self, host):
        return [TELEGRAM, DATABASE, *self.peers_of(host)]

    def kill(self, host):
        """Cuts its links first, so that nobody hears a connection close."""
        self.network.cut(host.address, self.links_of(host))
        host.box.kill_all()

    def boot(self, host):
        self.network.heal(host.address, self.links_of(host))
        host.start_leader()
        for workspace in host.workspaces:
            host.start_follower(workspace)

    def freeze(self, host):
        host.box.signal_all(signal.SIGSTOP)
        self.network.cut(host.address, self.links_of(host))

    def thaw(self, host):
        self.network.heal(host.address, self.links_of(host))
        host.box.signal_all(signal.SIGCONT)

    def _host(self, call):
        return self.hosts[NAMES.index(call.host)]

    def _start_pooler(self, stack):
        folder, port = self.server.folder, free_port()
        (folder / "users.txt").write_text(f'"topicbus" "{postgres.PASSWORD}"\n')
        (folder / "pooler.ini").write_text(_POOLER.format(port=port, to_port=self.server.port))
        with (self.cluster.root / "pgbouncer.txt").open("wb") as log:
            pooler = subprocess.Popen(
                ["pgbouncer", "pooler.ini"], cwd=folder, stderr=log, **postgres.as_ordinary_user()
            )
        stack.callback(pooler.wait)
        stack.callback(pooler.kill)
        wait_for(lambda: "process up" in Path(log.name).read_text())
        return port
