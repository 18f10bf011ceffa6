"""Decides which of an agent's processes a turn started, and which are jobs. Nothing here reads the system."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from topicbus_follower.runners.base import KeptAgent
from topicbus_shared.process.birth import started_before


class ProcessFacts(NamedTuple):
    pid: int
    parent: int
    session: int  # Its process session. The agent leads one, so the agent's is its pid.
    started_s: float
    is_piped: bool  # Whether its stdin is a pipe, other than the one that the follower gave the agent.


class _Role(Enum):
    AGENT = auto()  # The agent's process, and what it started before its session was ready.
    SERVER = auto()  # What the agent talks to, such as an MCP server. It may start in the middle of a turn.
    FOLLOWER = auto()  # What the follower itself started, such as git.
    JOB = auto()  # What an earlier turn started, with all that it starts in turn.
    TURN = auto()


def started_by_turn(processes: Sequence[ProcessFacts], agent: KeptAgent, follower_pid: int) -> set[int]:
    """Picks the pids of the latest turn from all the processes that descend from the follower."""
    return _with_role(processes, agent, follower_pid, {_Role.TURN})


def background_jobs(processes: Sequence[ProcessFacts], agent: KeptAgent, follower_pid: int) -> set[int]:
    """Picks the pids that any turn has left running. Call it between turns."""
    return _with_role(processes, agent, follower_pid, {_Role.JOB, _Role.TURN})


def without_reaper(processes: Sequence[ProcessFacts], reaper_pid: int) -> list[ProcessFacts]:
    """Makes orphans look as they do outside a sandbox. Its first process adopts them, beside the agent."""
    children = sorted((each.started_s, each.pid) for each in processes if each.parent == reaper_pid)
    orphans = {pid for _, pid in children[1:]}
    return [each._replace(parent=-1) if each.pid in orphans else each for each in processes]


def _with_role(
    processes: Sequence[ProcessFacts], agent: KeptAgent, follower_pid: int, wanted: set[_Role]
) -> set[int]:
    by_pid = {process.pid: process for process in processes}
    older_sessions = {
        process.session for process in processes if started_before(process.started_s, agent.turn_began_at)
    } - {agent.pid}
    roles = {agent.pid: _Role.AGENT}

    def role_of(process: ProcessFacts) -> _Role:
        if process.pid not in roles:
            roles[process.pid] = _Role.JOB  # Ends a cycle of parents, which a reused pid could make.
            roles[process.pid] = decide(process)
        return roles[process.pid]

    def decide(process: ProcessFacts) -> _Role:
        parent = role_of(by_pid[process.parent]) if process.parent in by_pid else None
        if parent in (_Role.FOLLOWER, _Role.JOB, _Role.TURN):
            return parent
        if process.parent == follower_pid != 1:  # Pid 1 is also the parent of orphans.
            return _Role.FOLLOWER
        # Agents give each shell command a session of its own, and keep their servers in theirs.
        if process.session == agent.pid and (parent is _Role.SERVER or (parent and process.is_piped)):
            return _Role.SERVER
        if parent and started_before(process.started_s, agent.opened_at):
            return _Role.AGENT
        if started_before(process.started_s, agent.turn_began_at):
            return _Role.JOB
        # A job's worker may have lost its parent, but it is still in the job's session.
        return _Role.JOB if parent is None and process.session in older_sessions else _Role.TURN

    return {process.pid for process in processes if role_of(process) in wanted}
