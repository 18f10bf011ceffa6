"""Ends the processes that a stopped turn leaves behind.

An agent that obeyed the stop is spared, with its servers and its earlier background jobs. Any other is
ended whole. Processes are looked at only here, so a turn that is not stopped pays nothing.
"""

import asyncio
import contextlib
import os
import sys

import psutil

from topicbus_follower.host import JournalHost
from topicbus_follower.runners.base import KeptAgent
from topicbus_follower.turn_processes import ProcessFacts, started_by_turn
from topicbus_shared.base.text import clip
from topicbus_shared.db.database import Database
from topicbus_shared.journal import ownership
from topicbus_shared.process.birth import birth_of
from topicbus_shared.process.markers import end_processes, own_tree

_MAX_NAMES = 8
_MAX_NAME_CHARS = 40


async def end_stopped_work(db: Database, host: JournalHost, agent: KeptAgent | None, *, obeyed: bool) -> str:
    """Ends the turn's processes, or the whole agent. Returns a remark on what had to be killed, if any."""
    if agent is not None and obeyed:
        marker = ownership.stored_marker(db)
        return _describe_killed(await asyncio.to_thread(end_processes, lambda: _find_turn(marker, agent)))
    killed = _describe_killed(await ownership.end_agent(db))
    await host.end_agent()
    if agent is None:
        return killed
    return f"The agent did not stop when asked, so it was ended with any background jobs. {killed}".strip()


def _find_turn(marker: str, agent: KeptAgent) -> set[psutil.Process]:
    found, agent_stdin = own_tree.find(marker), _stdin_of(agent.pid)
    facts = []
    for pid, (_, parent, session) in found.items():
        with contextlib.suppress(psutil.Error, OSError):
            stdin = _stdin_of(pid)
            # Where stdin cannot be seen, it is better to spare a tool than to kill a server.
            is_piped = stdin is None or (stdin != agent_stdin and stdin.startswith(("pipe:", "socket:")))
            facts.append(ProcessFacts(pid, parent, session, birth_of(pid).started_s, is_piped))
    return {found[pid].process for pid in started_by_turn(facts, agent, os.getpid())}


def _stdin_of(pid: int) -> str | None:
    """Names what a process has as its stdin. Returns None if the system does not tell."""
    with contextlib.suppress(OSError):
        if sys.platform == "linux":
            return os.readlink(f"/proc/{pid}/fd/0")
    return None


def _describe_killed(names: list[str]) -> str:
    shown = ", ".join(clip(name, _MAX_NAME_CHARS) for name in names[:_MAX_NAMES])
    more = f" and {len(names) - _MAX_NAMES} more" if len(names) > _MAX_NAMES else ""
    return f"Killed: {shown}{more}." if names else ""
