"""A forked `topicbus` behaves as one that the installed command started."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support import warm
from tests.support.cluster import SUPPORT, is_running, wait_for

# `follow --handler` imports this, which is how a test can run its own code in a topicbus process.
PROBE = """
import atexit, json, os, signal, sys, threading, time
import psutil

def report():
    print(json.dumps({
        "arguments": sys.argv,
        "directory": os.getcwd(),
        "environment": dict(os.environ),
        "environment as others see it": psutil.Process().environ(),
        "leads its session": os.getsid(0) == os.getpid(),
        "signals": {number.name: str(signal.getsignal(number)) for number in signal.Signals},
        "blocked signals": sorted(signal.pthread_sigmask(signal.SIG_BLOCK, [])),
        "wakeup descriptor": signal.set_wakeup_fd(-1),
        "descriptors": psutil.Process().num_fds(),
        "streams": [(s.encoding, s.errors, s.line_buffering) for s in (sys.stdin, sys.stdout, sys.stderr)],
        "stdin": sys.stdin.read(),
        "PYTHONPATH is searched": os.environ["PYTHONPATH"] in sys.path,
    }))

def finish_late():
    threading.Thread(target=lambda: threading.main_thread().join() or print("a thread")).start()
    atexit.register(print, "at exit", end="")
"""


def run_both_ways(cluster, code, stdin=""):
    """Returns the status, stdout and last line of stderr of a started process and of a forked one."""
    (cluster.root / "probe.py").write_text(PROBE + code)
    results = []
    for cluster.warm in (False, True):
        done = cluster.run("follow", "--handler", "probe:absent", stdin=stdin, ODD="é = \n")
        results.append((done.returncode, done.stdout, done.stderr.splitlines()[-1:]))
    return results


def test_it_starts_with_the_same_surroundings(cluster):
    started, forked = (json.loads(out) for _, out, _ in run_both_ways(cluster, "report()", stdin="typed é"))

    assert forked == started
    assert (forked["stdin"], forked["environment as others see it"]["ODD"]) == ("typed é", "é = \n")


@pytest.mark.parametrize(
    ("code", "status", "stdout"),
    [
        ("finish_late()", 2, "a thread\nat exit"),
        ("os._exit(7)", 7, ""),
        ("print('lost in the buffer'); os.kill(os.getpid(), signal.SIGTERM)", -signal.SIGTERM, ""),
        ("raise GeneratorExit('uncaught')", 1, ""),
    ],
)
def test_it_ends_in_the_same_way(cluster, code, status, stdout):
    started, forked = run_both_ways(cluster, code)

    assert forked == started and forked[:2] == (status, stdout)


def test_the_cluster_finds_it_and_ends_it(cluster):
    leader = cluster.lead()
    assert psutil.Process(leader.pid).ppid() != os.getpid()
    assert [process.pid for process in cluster.descendants()] == [leader.pid]

    assert leader.stop(signal.SIGKILL) == -signal.SIGKILL
    wait_for(lambda: not cluster.descendants())


def test_a_leader_that_it_promotes_is_forked_too(cluster):
    api = cluster.follow("api", promote=True)
    leader = psutil.Process(cluster.status()["leader"]["pid"])

    assert leader.ppid() == psutil.Process(api.process.pid).ppid()
    assert leader.cwd() == str(cluster.home.state) and leader in cluster.descendants()


CHILD_OF_UP = """
import json, os, psutil, topicbus_follower.main

async def describe(turn):
    return json.dumps({
        "parent": os.getppid(),
        "directory": os.getcwd(),
        "variables": sorted(os.environ),
        "leads its session": os.getsid(0) == os.getpid(),
        "knows its parent": topicbus_follower.main.is_child_of_up(),
        "is forked": "warm.py" in str(psutil.Process().cmdline()),
    })
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a process adopt an orphan")
def test_a_child_of_up_is_forked_too_and_is_still_its_child(cluster):
    api = cluster.workspace("api")
    (api.path / "child.py").write_text(CHILD_OF_UP)
    cluster.home.state.mkdir()
    cluster.home.config_file.write_text('[[workspaces]]\npath = "~/api"\nhandler = "child:describe"\n')
    seen = []
    for cluster.warm in (False, True):
        up = cluster.spawn("up")
        seen.append(json.loads(api.ask("describe").text))
        assert (seen[-1].pop("parent"), seen[-1].pop("is forked")) == (up.pid, cluster.warm)
        children = psutil.Process(up.pid).children()
        assert up.stop() == 0
        wait_for(lambda children=children: not any(is_running(child.pid) for child in children))

    assert seen[0] == seen[1] and seen[1]["knows its parent"]


NOTE_READS = """
import json, os, sys, warm

reads, read = {}, type(os.environ).__getitem__

def noting(self, name):
    frame = sys._getframe(1)
    while frame.f_code.co_name != "<module>":
        frame = frame.f_back
    if frame.f_globals["__name__"].startswith("topicbus"):
        reads[name] = frame.f_globals["__name__"]
    return read(self, name)

type(os.environ).__getitem__ = noting
warm.preload()
print(json.dumps(reads))
"""


def test_every_variable_that_topicbus_reads_on_import_is_read_again():
    output = subprocess.check_output([sys.executable, "-c", NOTE_READS], env={"PYTHONPATH": str(SUPPORT)})

    assert json.loads(output) == warm.READ_ON_IMPORT
