"""This process's limit of open files."""

import contextlib
import os
import resource

# macOS has no hard limit, yet refuses more than a ceiling that depends on its version.
_WANTED_LIMITS = (1_048_576, 24_576, 10_240)


def file_limit() -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _WANTED_LIMITS[0] if limit == resource.RLIM_INFINITY else limit


def raise_file_limit(limits: tuple[int, ...] = _WANTED_LIMITS) -> None:
    """Raises the soft limit as far as it may go. Children inherit it, so a follower must not."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    for wanted in limits:
        soft = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if soft > file_limit():
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def free_descriptors() -> int:
    try:
        return file_limit() - len(os.listdir("/dev/fd")) + 1  # The listing itself takes one.
    except OSError:
        return 0
