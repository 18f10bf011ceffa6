"""Birth identity's three answers, on real processes."""

import os
import re
import subprocess
import sys
from pathlib import Path

import msgspec
import psutil
import pytest
from msgspec.structs import replace

from tests.support.cluster import CONTAINER, need_namespaces, wait_for
from topicbus_protocol.items import BirthIdentity
from topicbus_shared.process.birth import Liveness, birth_of, liveness, own_birth

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
IMPORTS = "import os, msgspec; from topicbus_shared.process.birth import *; "


@pytest.fixture
def child():
    with subprocess.Popen(["sleep", "600"]) as process:
        yield process
        process.kill()


def test_a_process_is_alive_also_while_stopped_then_dead_also_as_a_zombie(child):
    birth = birth_of(child.pid)
    psutil.Process(child.pid).suspend()
    assert liveness(birth) is Liveness.ALIVE

    child.kill()
    wait_for(lambda: psutil.Process(child.pid).status() == psutil.STATUS_ZOMBIE)
    assert liveness(birth) is Liveness.DEAD
    child.wait()
    assert liveness(birth) is Liveness.DEAD


def test_a_reused_pid_is_dead(child):
    assert liveness(replace(own_birth(), pid=child.pid)) is Liveness.DEAD


def test_an_earlier_boot_is_dead_but_another_host_s_is_unverifiable():
    assert liveness(replace(own_birth(), boot="earlier")) is Liveness.DEAD
    assert liveness(replace(own_birth(), boot="earlier", host="elsewhere")) is Liveness.UNVERIFIABLE
    assert liveness(replace(own_birth(), boot="")) is Liveness.UNVERIFIABLE
    assert liveness(replace(own_birth(), host="its earlier name")) is Liveness.ALIVE


@linux_only
def test_a_stepped_wall_clock_kills_nobody(child, tmp_path, monkeypatch):
    """Setting the clock moves btime in /proc/stat, so psutil is shown a /proc where it has moved."""
    birth, created = birth_of(child.pid), psutil.Process(child.pid).create_time()
    stepped = re.sub(r"btime (\d+)", lambda m: f"btime {int(m[1]) + 3600}", Path("/proc/stat").read_text())
    (tmp_path / "stat").write_text(stepped)
    (tmp_path / str(child.pid)).symlink_to(f"/proc/{child.pid}")
    monkeypatch.setattr(psutil, "PROCFS_PATH", str(tmp_path))

    assert psutil.Process(child.pid).create_time() == pytest.approx(created + 3600, abs=0.1)
    assert liveness(birth) is Liveness.ALIVE


def test_another_pid_namespace_is_unverifiable_even_once_it_has_ended():
    need_namespaces()
    code = IMPORTS + "print(msgspec.json.encode(own_birth()).decode())"
    birth = msgspec.json.decode(
        subprocess.check_output([*CONTAINER, sys.executable, "-c", code]), type=BirthIdentity
    )

    assert (birth.pid, liveness(birth)) == (1, Liveness.UNVERIFIABLE)


@linux_only
@pytest.mark.parametrize("hidepid", [1, 2], ids=["denied", "hidden"])
def test_a_process_that_cannot_be_inspected_is_unverifiable(hidepid):
    """In a namespace of its own, an unprivileged child asks about its parent."""
    if os.geteuid() != 0 or subprocess.run(["unshare", "--pid", "--mount", "true"]).returncode:
        pytest.skip("needs root, to be another user")
    code = IMPORTS + "birth = own_birth(); "
    code += "os.wait() if os.fork() else (os.setgid(1), os.setuid(1), print(liveness(birth)))"
    script = f'mount -t proc -o hidepid={hidepid} proc /proc && exec "$@"'
    command = ["unshare", "--pid", "--fork", "--mount", "sh", "-c", script, "sh", sys.executable, "-c", code]

    assert subprocess.check_output(command, text=True) == "unverifiable\n"
