"""Ends the processes that a stopped turn leaves behind, and finds those that other turns have left.

An agent that obeyed the stop is spared, with its servers and its earlier background jobs. Any other is
ended whole.
"""

import asyncio
import contextlib
import os
import sys

import psutil

from topicbus_follower.host import JournalHost
from topicbus_follower.runners.base import KeptAgent
from topicbus_follower.sandbox.wrapper import PROGRAM as SANDBOX_PROGRAM
from topicbus_follower.turn_processes import ProcessFacts, background_jobs, started_by_turn, without_reaper
from topicbus_shared.base.text import clip
from topicbus_shared.db.database import Database
from topicbus_shared.journal import ownership
from topicbus_shared.process.birth import birth_of
from topicbus_shared.process.markers import FoundProcess, end_processes, is_live, own_tree, program_name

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


def find_jobs(marker: str, agent: KeptAgent | None) -> dict[psutil.Process, str]:
    """Finds the background jobs, with their programs' names. Call it between turns."""
    found = own_tree.find(marker)
    if agent is not None:
        pids = background_jobs(_read_facts(found, agent), agent, os.getpid())
    else:  # All that a command or a handler has left. The follower's own git leads a session.
        children = (each for each in found.values() if each.parent == os.getpid())
        own_git = {
            each.process.pid for each in children if program_name(each.process) in ("git", SANDBOX_PROGRAM)
        }
        pids = {pid for pid, each in found.items() if each.session not in own_git}
    jobs = {
        found[pid].process: program_name(found[pid].process) for pid in pids if is_live(found[pid].process)
    }
    return {process: name for process, name in jobs.items() if name != SANDBOX_PROGRAM}


def list_programs(names: list[str]) -> str:
    shown = ", ".join(clip(name, _MAX_NAME_CHARS) for name in names[:_MAX_NAMES])
    return f"{shown} and {len(names) - _MAX_NAMES} more" if len(names) > _MAX_NAMES else shown


def _find_turn(marker: str, agent: KeptAgent) -> set[psutil.Process]:
    found = own_tree.find(marker)
    return {found[pid].process for pid in started_by_turn(_read_facts(found, agent), agent, os.getpid())}


def _read_facts(found: dict[int, FoundProcess], agent: KeptAgent) -> list[ProcessFacts]:
    agent_stdin = _stdin_of(agent.pid)
    facts = []
    for pid, (_, parent, session) in found.items():
        with contextlib.suppress(psutil.Error, OSError):
            stdin = _stdin_of(pid)
            # Where stdin cannot be seen, it is better to spare a tool than to kill a server.
            is_piped = stdin is None or (stdin != agent_stdin and stdin.startswith(("pipe:", "socket:")))
            facts.append(ProcessFacts(pid, parent, session, birth_of(pid).started_s, is_piped))
    for pid, each in found.items():
        if each.parent == agent.pid and program_name(each.process) == SANDBOX_PROGRAM:
            return without_reaper(facts, pid)
    return facts


def _stdin_of(pid: int) -> str | None:
    """Names what a process has as its stdin. Returns None if the system does not tell."""
    with contextlib.suppress(OSError):
        if sys.platform == "linux":
            return os.readlink(f"/proc/{pid}/fd/0")
    return None


def _describe_killed(names: list[str]) -> str:
    names = [name for name in names if name != SANDBOX_PROGRAM]
    return f"Killed: {list_programs(names)}." if names else ""
