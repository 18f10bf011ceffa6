"""Tells one install of topicbus from another, which the version cannot do for installs from git.

A build is the version and a digest of the source files, such as `0.1.0+3fa9c2d1`. It depends only on their
content, so it is the same on every machine. It does not cover the libraries that topicbus uses.
"""

import contextlib
import functools
import hashlib
import importlib.util
import os
import time

from topicbus_shared import BUILD

_PACKAGES = ("topicbus", "topicbus_protocol", "topicbus_shared", "topicbus_leader", "topicbus_follower")
_FRESH_S = 2  # `status --watch` asks more often than this.


def installed_build() -> str:
    """Identifies the code that a process would run if it started now."""
    return _read_build(int((time.monotonic() - _IMPORTED_AT) / _FRESH_S))


@functools.lru_cache(maxsize=1)
def _read_build(period: int) -> str:
    digest = hashlib.sha256()
    for package in _PACKAGES:
        spec = importlib.util.find_spec(package)
        for root in (spec and spec.submodule_search_locations) or ():
            for directory, folders, files in os.walk(root):
                folders[:] = sorted(folder for folder in folders if folder != "__pycache__")
                for name in sorted(name for name in files if name.endswith(".py")):
                    # An upgrade may be removing it right now.
                    with contextlib.suppress(OSError), open(f"{directory}/{name}", "rb", buffering=0) as file:
                        digest.update(
                            os.fsencode(f"{package}{directory[len(root) :]}/{name}\0") + file.read()
                        )
    return f"{BUILD}+{digest.hexdigest()[:8]}"


_IMPORTED_AT = time.monotonic()
RUNNING_BUILD = installed_build()  # Read on import, since the files may be upgraded under a running process.
