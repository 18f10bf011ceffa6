"""Runs a layout, or makes a diff's page, where it holds up no other workspace.

That is on the loop, in a thread or in a process. A thread is not enough for much work. It shares the
interpreter's lock, which the loop and the store's writer must then win back after every statement and every
read of a socket.
"""

import asyncio
import contextlib
import logging
import os
import sys
import weakref

import msgspec

from topicbus_leader.render import layouts
from topicbus_leader.render.layouts import Layout, LayoutJob
from topicbus_protocol.items import Patch
from topicbus_shared.base.text import excerpt

log = logging.getLogger(__name__)

MAX_INLINE_COST = 80
MAX_THREAD_COST = 1500  # A usual answer of 12,000 characters.
MAX_PROCESSES = 4  # The worst answer takes some hundreds of MiB while it is laid out.
PAGE_TIMEOUT_S = 30.0  # A page bounds its own work at a few seconds, so this is for a machine that stalls.

# -P keeps the working directory, which may be anyone's repository, off the import path.
_COMMAND = (sys.executable, "-P", "-m", layouts.__name__)
_PAGE_COMMAND = (sys.executable, "-P", "-m", "topicbus_leader.render.diff_page")
# The starts of the variables that Python needs, and the home that marks a process. Others may be secrets.
_PASSED_VARIABLES = ("PYTHON", "LD_", "DYLD_", "HOME", "TOPICBUS_HOME")
# For each command by itself, so that no answer waits for other workspaces' pages.
_free_processes: weakref.WeakKeyDictionary[
    asyncio.AbstractEventLoop, dict[tuple[str, ...], asyncio.Semaphore]
] = weakref.WeakKeyDictionary()


async def run(job: LayoutJob) -> list[Layout]:
    cost = job.cost()
    if cost <= MAX_INLINE_COST:
        return job.run()
    if cost <= MAX_THREAD_COST:
        return await asyncio.to_thread(job.run)
    async with _free_process(_COMMAND):
        try:
            return msgspec.msgpack.decode(await _run_in_process(_COMMAND, job), type=list[Layout])
        except (OSError, msgspec.DecodeError) as error:
            log.warning("No process could lay a long answer out, so the leader does it: %s", error)
            return await asyncio.to_thread(job.run)


async def diff_page(patch: Patch) -> bytes:
    """Makes a patch's HTML page, or else returns nothing. Only in a process can its work be cut short."""
    try:
        async with _free_process(_PAGE_COMMAND), asyncio.timeout(PAGE_TIMEOUT_S):
            return await _run_in_process(_PAGE_COMMAND, patch)
    except OSError as error:  # TimeoutError is one too, and has no text.
        log.warning("A diff goes without its page: %s", str(error) or "it took too long")
        return b""


def _free_process(command: tuple[str, ...]) -> asyncio.Semaphore:
    by_command = _free_processes.setdefault(asyncio.get_running_loop(), {})
    return by_command.setdefault(command, asyncio.Semaphore(MAX_PROCESSES))


async def _run_in_process(command: tuple[str, ...], job: LayoutJob | Patch) -> bytes:
    """The process stores nothing. If the leader dies meanwhile, the report is sent to the next one."""
    pipe = asyncio.subprocess.PIPE
    env = {name: value for name, value in os.environ.items() if name.startswith(_PASSED_VARIABLES)}
    # In a group of its own, so that Ctrl-C reaches only the leader, which then ends it.
    process = await asyncio.create_subprocess_exec(
        *command, stdin=pipe, stdout=pipe, stderr=pipe, env=env, process_group=0
    )
    try:
        output, errors = await process.communicate(msgspec.msgpack.encode(job))
    except asyncio.CancelledError:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.communicate()
        raise
    if process.returncode:
        cause = excerpt(errors.decode(errors="replace").strip().rpartition("\n")[2])
        raise ChildProcessError(f"it ended with status {process.returncode}. {cause}".strip())
    return output
