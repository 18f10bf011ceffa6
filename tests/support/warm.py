"""Starts `topicbus` by forking an interpreter that has imported it, for tests that start hundreds.

Imports are most of a start's cost. What runs is still a process of its own, with its own environment.
"""

import contextlib
import functools
import importlib
import json
import os
import pkgutil
import select
import signal
import socket
import sys
import traceback

PACKAGES = ("topicbus_protocol", "topicbus_shared", "topicbus_leader", "topicbus_follower", "topicbus.cli")


class Fork:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, arguments, env, output):
        self.returncode = None
        self._news, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(_server(), [b"."], [theirs.fileno(), output.fileno()])
        self._news.sendall(json.dumps([arguments, env]).encode() + b"\n")
        self.pid = self._hear()

    def poll(self, timeout=0):
        if self.returncode is None and select.select([self._news], [], [], timeout)[0]:
            self.returncode = self._hear()
            self._news.close()
        return self.returncode

    def wait(self, timeout=None):
        assert self.poll(timeout) is not None, f"still running after {timeout} s"
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def _hear(self):
        return int(self._news.recv(16, socket.MSG_WAITALL))


@functools.cache
def _server():
    """It ends when this process does."""
    ours, theirs = socket.socketpair()
    with theirs:
        stdin = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)]
        os.posix_spawn(
            sys.executable, [sys.executable, "-P", __file__], {"LANG": "C.UTF-8"}, file_actions=stdin
        )
    return ours


def _serve():
    for package in map(importlib.import_module, PACKAGES):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=0)
    while descriptors := socket.recv_fds(requests, 1, 2)[1]:
        if not os.fork():
            try:
                _parent(socket.socket(fileno=descriptors[0]), descriptors[1])
            finally:
                os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)


def _parent(news, output):
    """Stands between, to pass on the exit status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    arguments, env = json.loads(news.makefile().readline())
    if not (pid := os.fork()):
        os.close(news.detach())
        os._exit(_run(arguments, env, output))
    news.sendall(b"%16d" % pid)
    news.sendall(b"%16d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _run(arguments, env, output):
    os.setsid()
    for target, source in enumerate((os.open(os.devnull, os.O_RDONLY), output, output)):
        os.dup2(source, target)
    os.environ.clear()
    os.environ.update(env)
    sys.argv, sys.path = ["topicbus", *arguments], [env["PYTHONPATH"], *sys.path]
    importlib.reload(sys.modules["topicbus_shared.base.crash"])  # It reads its variable on import.
    importlib.import_module("lag").slow_process(env.get("TEST_LAG"), arguments)
    try:
        sys.modules["topicbus.cli"].main()
    except SystemExit as end:
        return end.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
    return 1


if __name__ == "__main__":
    _serve()
