"""Begins a race: it records the base, and gives each agent a worktree with those files, and a follower.

A worktree gets the uncommitted files while it is still hidden, and they stay uncommitted there. So it is
whole or absent, and a repeat after a crash only looks for the worktrees that exist, and makes the others.
"""

import asyncio
import contextlib
import functools
import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from topicbus_follower.action_calls import FollowerParts
from topicbus_follower.file_moves import explain
from topicbus_follower.git import queries, restore, worktree_changes, worktrees
from topicbus_follower.git.changes import format_paths
from topicbus_follower.git.command import GitError, git
from topicbus_follower.git.repository import Change
from topicbus_follower.races.base import BaseRecord, EntrantPlace, RaceBase, agent_of
from topicbus_follower.races.removal import branch_tip
from topicbus_follower.runners.presets import available_agents
from topicbus_follower.workspace import checkout_root
from topicbus_follower.worktree_followers import WorktreeFollowers
from topicbus_protocol.items import RaceBegun, RaceWorktree
from topicbus_protocol.races import RaceErrand
from topicbus_shared.base.errors import ConfigError, Rejected
from topicbus_shared.base.free_space import require_room
from topicbus_shared.base.ids import digest
from topicbus_shared.base.text import excerpt
from topicbus_shared.config.follow_options import FollowOptions
from topicbus_shared.config.roots import is_inside_roots
from topicbus_shared.config.settings import Settings
from topicbus_shared.journal.checkpoints import decode_paths
from topicbus_shared.process.supervision import is_supervised

MAX_ENTRANTS = 4

_MAKING_TIMEOUT_S = 220.0  # For the base and all worktrees. The followers then start within the step's time.


class RaceBeginner:
    def __init__(self, parts: FollowerParts) -> None:
        self._parts = parts
        self._directory = parts.plan.workspace.path
        self._followers = WorktreeFollowers(parts)

    async def begin(self, base: RaceBase, errand: RaceErrand) -> RaceBegun:
        """Raises `Rejected` or `OSError` only if it leaves no worktree."""
        deadline = asyncio.get_running_loop().time() + _MAKING_TIMEOUT_S
        if not base.exists:
            try:
                async with asyncio.timeout_at(deadline):
                    await self._record_base(base, errand.agents)
            except (Rejected, OSError):
                if base.store.exists():
                    await base.clear()
                raise
        record = base.read()
        failures = [await self._make(base, record, place, deadline) for place in record.entrants]
        if all(failures) and not any(os.path.lexists(place.worktree) for place in record.entrants):
            await base.clear()
            raise Rejected(failures[0])
        served = await asyncio.gather(*map(self._serve, record.entrants, failures))
        return RaceBegun(errand.race_id, tuple(served), remarks=record.remarks)

    async def _record_base(self, base: RaceBase, labels: Sequence[str]) -> None:
        self._followers.allowed_options()
        if not 0 < len(set(labels)) == len(labels) <= MAX_ENTRANTS:
            raise Rejected(f"A race has at most {MAX_ENTRANTS} entrants, each with a name of its own.")
        agents = list(map(agent_of, labels))
        _require_installed(self._parts.settings, agents)
        self._require_consent(agents)
        if not self._parts.checkpointer.is_on:
            raise Rejected("A race needs a git repository, with checkpoints on.")
        async with self._parts.turns.hold_turns():
            await base.record(await self._choose_places(base, labels))

    def _require_consent(self, agents: Sequence[str]) -> None:
        """`allow_branch` lets the chat start more of this workspace's own agent. Any other needs `roots`."""
        plan = self._parts.plan
        checkout = plan.workspace.project_root
        if any(is_inside_roots(self._parts.settings, path) for path in (self._directory, checkout)):
            return
        if other := next((agent for agent in agents if agent != plan.agent), None):
            restart = "run `topicbus restart`" if is_supervised() else "start this workspace's follower again"
            raise Rejected(
                f"The chat may start {other} only inside `roots`, and this workspace is not. To allow it, "
                f"add {checkout} to `roots` in {self._parts.home.config_file}, and {restart}."
            )

    async def _choose_places(self, base: RaceBase, labels: Sequence[str]) -> list[EntrantPlace]:
        """Chooses names that no branch, directory or earlier workspace has."""
        subdirectory = self._directory.relative_to(checkout_root(self._directory))
        folder = (await worktrees.path_for(self._directory, "race")).parent
        for attempt in itertools.count():
            tag, places = digest(base.key, attempt)[:4], []
            for label in labels:
                branch, name = f"race-{tag}-{label}", f"{base.workspace.name[:19]}-{label}-{tag}"
                path = folder / branch / subdirectory
                places.append(EntrantPlace(label, branch, str(folder / branch), str(path), name))
            if not any([await self._is_taken(place) for place in places]):
                break
        return places

    async def _is_taken(self, place: EntrantPlace) -> bool:
        paths = (Path(place.worktree), self._parts.home.workspace(place.workspace_id))
        return any(map(os.path.lexists, paths)) or bool(await branch_tip(self._directory, place.branch))

    async def _make(self, base: RaceBase, record: BaseRecord, place: EntrantPlace, deadline: float) -> str:
        """Makes the entrant's worktree, unless it is there. Returns the cause if that fails."""
        worktree = Path(place.worktree)
        try:
            async with asyncio.timeout_at(deadline):
                common = await queries.common_directory(self._directory)
                await worktree_changes.settle(common, wait=True)
                if not await base.has_made(worktree):
                    require_room(
                        worktree.parent if worktree.parent.exists() else common, record.checkout_bytes
                    )
                    await self._drop_unused_branch(record, place)
                    await worktree_changes.make(
                        self._directory,
                        worktree,
                        place.branch,
                        is_new=True,
                        is_local=bool(await branch_tip(self._directory, place.branch)),
                        start=record.commit,
                        prepare=functools.partial(_fill, base, record, place),
                    )
        except (Rejected, OSError) as error:
            with contextlib.suppress(Rejected, OSError):
                await worktrees.settle(self._directory)
                await self._drop_unused_branch(record, place)
            return explain(error, self._directory)
        return ""

    async def _drop_unused_branch(self, record: BaseRecord, place: EntrantPlace) -> None:
        """A worktree that is taken back leaves its branch, if the main checkout lacks that commit."""
        if await branch_tip(self._directory, place.branch) == record.commit:
            await git(self._directory, "branch", "--delete", "--force", place.branch)

    async def _serve(self, place: EntrantPlace, failure: str) -> RaceWorktree:
        entrant, path = RaceWorktree(place.label, place.path, place.name, failure=failure), Path(place.path)
        if failure:
            return entrant
        try:
            options = _entrant_options(self._followers.allowed_options(), self._parts.settings, place)
            is_followed = self._followers.live_follower(path, place.name) is not None
            if not is_followed:
                is_followed = await self._followers.serve(path, place.name, options) is not None
        except (Rejected, ConfigError, OSError) as error:
            return replace(entrant, failure=explain(error, self._directory))
        return replace(entrant, is_followed=is_followed)


def _require_installed(settings: Settings, agents: Sequence[str]) -> None:
    installed = available_agents(settings)
    if missing := next((agent for agent in agents if agent not in installed), None):
        known = f"It has {', '.join(installed)}." if installed else "It has none."
        if missing in settings.agent_names:
            raise Rejected(f"{missing} is not installed on this machine. {known}")
        raise Rejected(f"This machine has no agent named “{excerpt(missing)}”. {known}")


def _entrant_options(inherited: FollowOptions, settings: Settings, place: EntrantPlace) -> FollowOptions:
    """Passes on the first workspace's options, but its model and mode only to the same agent."""
    options = FollowOptions(inherited.path, place.name, place.agent, worktree=place.branch)
    is_same_agent = (inherited.agent or "").lower() == place.agent
    # A project that names no agent would give its model and mode to any.
    has_loose_choice = any((each.model or each.mode) and not each.has_runner for each in settings.projects)
    if has_loose_choice and not is_same_agent:
        options = replace(options, model="", mode="")
    return options.filled_from(inherited)


async def _fill(base: RaceBase, record: BaseRecord, place: EntrantPlace, checkout: Path) -> None:
    """Gives a new checkout the base's uncommitted files. Its index stays that of the commit."""
    async with base.scratch(checkout) as repository:
        diff = await repository.diff(record.commit, record.tree)
        wanted = {path: change for path, change in diff.items() if not change.is_submodule}
        # Git may read a file that it has just written as another version, as with mixed line endings.
        now = await restore.read_files(
            repository, {path: wanted[path].before for path in wanted}, store=False
        )
        moves = {path: Change(now.get(path), change.after) for path, change in wanted.items()}
        restorer = restore.Restorer(repository, place.workspace_id, decode_paths(record.private), ())
        if left := await restorer.move(moves):
            raise GitError(f"Cannot copy {format_paths(left, 5)}.")
    (checkout / Path(place.path).relative_to(place.worktree)).mkdir(parents=True, exist_ok=True)
    await base.mark(checkout)
