"""For tests of the sandbox, which skip where there can be none. With REQUIRE_SANDBOX set, they fail."""

import functools
import os
import shutil
import subprocess

import pytest


@functools.cache
def _has_sandbox():
    trial = ["bwrap", "--unshare-user", "--unshare-pid", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    return bool(shutil.which("bwrap")) and not subprocess.run(trial, capture_output=True).returncode


def need_sandbox():
    if not _has_sandbox():
        give_up = pytest.fail if os.environ.get("REQUIRE_SANDBOX") else pytest.skip
        give_up("needs bubblewrap and Linux user namespaces")
