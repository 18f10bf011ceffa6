import contextlib
import random
import subprocess
import sys

import pytest

from tests.power.disk import Disk, Loss, build_shim, why_unavailable
from tests.support.cluster import wait_for


@pytest.fixture(scope="session")
def shim(tmp_path_factory):
    if reason := why_unavailable():
        pytest.skip(reason)
    return build_shim(tmp_path_factory.mktemp("shim"))


class SmallDisk(Disk):
    """A disk for one program at a time."""

    def run(self, *command):
        """Runs a program in the disk's root, until its end or a cut. Returns its exit status."""
        self.switch_on()
        env = self.env | {"PATH": "/usr/bin:/bin", "HOME": str(self.root)}
        with subprocess.Popen(command, cwd=self.root, env=env) as process:
            try:
                wait_for(lambda: process.poll() is not None or self.is_cut.is_set(), every_s=0.002)
            finally:
                process.kill()
        return process.returncode

    def python(self, code):
        assert self.run(sys.executable, "-c", code) == 0

    def left_after(self, loss=Loss.ALL, seed=0):
        """Cuts the power. Returns the text of each file that is left."""
        self.cut()
        self.lose(loss, random.Random(seed))
        files = (path for path in self.root.rglob("*") if path.is_file())
        return {str(path.relative_to(self.root)): path.read_text(errors="replace") for path in files}


@pytest.fixture
def disk(tmp_path, shim):
    with contextlib.closing(SmallDisk(tmp_path.resolve(), shim)) as disk:
        yield disk
