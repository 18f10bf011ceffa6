"""The follower's side of /status. It waits for no turn and no git action, and never starts the agent."""

import asyncio
import time
from pathlib import Path

from msgspec.structs import replace

from topicbus_follower.action_calls import FollowerParts
from topicbus_follower.git import parents, queries
from topicbus_follower.git.changes import format_paths
from topicbus_follower.git.command import GitError, git, is_in_repository, split_nul
from topicbus_protocol.items import GitFacts, WorkspaceFacts
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import encodable, excerpt, redact
from topicbus_shared.journal import deliveries, signals

_GIT_TIMEOUT_S = 20.0  # The leader answers sooner, and keeps a late report for the next /status.
_MAX_NAMED_FILES = 3
_STATUS = ("status", "--porcelain=v2", "-z", "--branch", "--no-renames", "--untracked-files=all")
_FIELDS_BEFORE_PATH = {"#": 2, "1": 8, "u": 10, "?": 1}


async def report_facts_when_asked(parts: FollowerParts) -> None:
    """Answers each `AskFacts`, until this is cancelled. Those that come during a reading share the next."""
    asked, runner = parts.db.signal(signals.FACTS), parts.plan.runner
    while True:
        await asked.wait()
        asked.clear()
        with parts.turns.activity.busy("a request for its status"):
            cursor = deliveries.position(parts.db.read).delivery_cursor
            git_facts = await read_git_facts(parts.plan.workspace.path)
            parts.turns.host.report(
                WorkspaceFacts(
                    time.time(),
                    cursor,
                    git_facts,
                    runner.settings_in_force,
                    runner.context_percent,
                    sandboxed=parts.plan.sandbox is not None,
                    auto_allows=parts.plan.auto_allows,
                )
            )


async def read_git_facts(directory: Path) -> GitFacts | None:
    """Reads the branch and the uncommitted files. Returns None outside a repository."""
    if not is_in_repository(directory):
        return None
    try:
        async with asyncio.timeout(_GIT_TIMEOUT_S):
            facts = _parse_status(await git(directory, *_STATUS))
            is_comparable = facts.branch and facts.commit and not facts.compared_to
            return await _compare_to_parent(directory, facts) if is_comparable else facts
    except GitError as error:
        return GitFacts(failure=excerpt(redact(encodable(str(error)))))
    except TimeoutError:
        return GitFacts(failure=f"git status took over {_GIT_TIMEOUT_S:.0f} s.")


def _parse_status(output: bytes) -> GitFacts:
    headers, paths, conflicts = {}, [], 0
    for record in split_nul(output):
        *fields, last = record.split(" ", _FIELDS_BEFORE_PATH[record[0]])
        if fields[0] == "#":
            headers[fields[1]] = encodable(last)
        else:
            paths.append(last)
            conflicts += fields[0] == "u"
    counts = headers.get("branch.ab", "")  # Git gives none if the upstream branch is gone.
    ahead, behind = (abs(int(count)) for count in counts.split() or "00")
    return GitFacts(
        branch="" if headers["branch.head"] == "(detached)" else headers["branch.head"],
        commit="" if headers["branch.oid"] == "(initial)" else headers["branch.oid"][:7],
        compared_to=counts and headers["branch.upstream"],
        ahead=ahead,
        behind=behind,
        uncommitted=len(paths),
        conflicts=conflicts,
        files=format_paths(paths, _MAX_NAMED_FILES),
    )


async def _compare_to_parent(directory: Path, facts: GitFacts) -> GitFacts:
    """A worktree's branch that has no upstream is compared to the branch that /merge would take it to."""
    try:
        parent = await parents.find(directory)
    except Rejected:
        return facts
    ahead, behind = await queries.count_apart(directory, "HEAD", f"refs/heads/{parent.branch}")
    return replace(facts, compared_to=encodable(parent.branch), ahead=ahead, behind=behind)
