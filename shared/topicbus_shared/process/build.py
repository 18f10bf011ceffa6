"""Tells one install of topicbus from another, which the version cannot do for installs from git.

A build is the version and a digest of the source files, such as `0.1.0+3fa9c2d1`. It depends only on their
content, so it is the same on every machine. It does not cover the libraries that topicbus uses.
"""

import functools
import hashlib
import importlib.util
import os
import time
from collections.abc import Iterable, Iterator

from topicbus_shared import BUILD

_PACKAGES = ("topicbus", "topicbus_protocol", "topicbus_shared", "topicbus_leader", "topicbus_follower")
_FRESH_S = 2  # `status --watch` asks more often than this.


def installed_build() -> str:
    """Identifies the code that a process would run if it started now."""
    return _recent_build(int((time.monotonic() - _IMPORTED_AT) / _FRESH_S))


@functools.lru_cache(maxsize=1)
def _recent_build(period: int) -> str:
    return read_build(_PACKAGES)


def read_build(packages: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for module, path in source_files(packages):
        digest.update(os.fsencode(f"{module}\0") + read_source(path))
    return f"{BUILD}+{digest.hexdigest()[:8]}"


def source_files(packages: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Lists each module of these packages with its file, in a fixed order, and imports none."""
    for package in packages:
        spec = importlib.util.find_spec(package)
        for root in (spec and spec.submodule_search_locations) or ():
            for directory, folders, files in os.walk(root):
                folders[:] = sorted(folder for folder in folders if folder != "__pycache__")
                parent = package + directory[len(root) :].replace("/", ".")
                for name in sorted(name for name in files if name.endswith(".py")):
                    yield f"{parent}.{name[:-3]}".removesuffix(".__init__"), f"{directory}/{name}"


def read_source(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:  # An upgrade may be removing it right now.
        return b""


_IMPORTED_AT = time.monotonic()
RUNNING_BUILD = installed_build()  # Read on import, since the files may be upgraded under a running process.
