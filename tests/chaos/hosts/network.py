"""Machines in namespaces of their own, around a router that can cut any of their links.

It all lives in one outer network namespace, which has no way out. A cut drops packets, and closes nothing.
"""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from collections import Counter

import psutil

from tests.support.cluster import wait_for

TELEGRAM, DATABASE = "10.77.0.1", "10.77.0.2"
_RULES = """
table ip faults {
    set cut { type ipv4_addr . ipv4_addr; }
    chain arriving { type filter hook prerouting priority 0; ip saddr . ip daddr @cut drop; }
    chain leaving { type filter hook postrouting priority 0; ip saddr . ip daddr @cut drop; }
}
"""


def isolated(module, *arguments):
    """The command that runs a module in the outer namespace. All that it starts ends with it."""
    rights = ("--map-current-user", "--keep-caps") if os.getuid() else ()
    namespaces = ("--net", "--pid", "--mount-proc", "--kill-child")
    # The shell is the namespace's first process, so it reaps the orphans.
    shell = ("sh", "-c", 'PATH="$PATH:/usr/sbin:/sbin" "$@"; exit', "sh")
    return ["unshare", *rights, *namespaces, *shell, sys.executable, "-m", module, *arguments]


def _run(*command, script):
    subprocess.run(command, input=script, text=True, check=True)


class Network:
    """Owns the router's addresses and its list of cut links."""

    def __init__(self):
        devices = {name for _, name in socket.if_nameindex()} - {"lo", "sit0", "tunl0"}
        assert not devices, "this needs a network namespace of its own: use `make chaos` or `make bench`"
        script = f"link set lo up\naddr add {TELEGRAM} dev lo\naddr add {DATABASE} dev lo\n"
        _run("ip", "-batch", "-", script=script)
        _run("nft", "-f", "-", script=_RULES)
        with open("/proc/sys/net/ipv4/ip_forward", "w") as setting:
            setting.write("1")
        self._cuts = Counter()

    def cut(self, address, others):
        self._cuts.update((address, other) for other in others)
        self._apply()

    def heal(self, address, others):
        self._cuts.subtract((address, other) for other in others)
        self._apply()

    def _apply(self):
        pairs = {f"{a} . {b}" for pair in +self._cuts for a, b in (pair, pair[::-1])}
        additions = "".join(f"add element ip faults cut {{ {pair} }}\n" for pair in pairs)
        _run("nft", "-f", "-", script=f"flush set ip faults cut\n{additions}")


class Box:
    """One machine's network and pid namespaces. `wrapper` starts a command in them."""

    def __init__(self, number):
        self.address, gateway, device = f"10.77.{number}.2", f"10.77.{number}.1", f"box{number}"
        command = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child", "sleep", "infinity"]
        self._keeper = psutil.Popen(command)
        self._first = wait_for(lambda: [each for each in self._keeper.children() if each.name() == "sleep"])[
            0
        ]
        self._namespace = os.readlink(f"/proc/{self._first.pid}/ns/net")
        self.wrapper = ("nsenter", f"--target={self._first.pid}", "--net", "--pid", "--mount")
        outside = (
            f"link add {device} type veth peer name eth0 netns {self._first.pid}\n"
            f"addr add {gateway}/24 dev {device}\nlink set {device} up\n"
        )
        inside = (
            f"link set lo up\naddr add {self.address}/24 dev eth0\nlink set eth0 up\n"
            f"route add default via {gateway}\n"
        )
        _run("ip", "-batch", "-", script=outside)
        _run(*self.wrapper, "ip", "-batch", "-", script=inside)

    def processes(self):
        found = []
        for pid in set(psutil.pids()) - {self._keeper.pid, self._first.pid}:
            with contextlib.suppress(OSError, psutil.Error):
                if os.readlink(f"/proc/{pid}/ns/net") == self._namespace:
                    found.append(psutil.Process(pid))
        return found

    def signal_all(self, number):
        # A child first, since `nsenter` stops itself again while its child is stopped.
        for process in sorted(self.processes(), key=lambda each: -each.pid):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def kill_all(self):
        self.signal_all(signal.SIGSTOP)  # So that none sees another die.
        wait_for(lambda: self.signal_all(signal.SIGKILL) or not self.processes())

    def close(self):
        self._keeper.kill()
        self._keeper.wait()
