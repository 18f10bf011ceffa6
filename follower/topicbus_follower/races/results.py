"""What an entrant has changed: its files now against the race's base, whether or not it committed them."""

from pathlib import Path
from typing import NamedTuple

from topicbus_follower.file_moves import write_trees
from topicbus_follower.git import changes, queries, setup_changes
from topicbus_follower.git.changes import FileChange, format_paths
from topicbus_follower.git.repository import Change, Repository
from topicbus_follower.races import last_kept
from topicbus_follower.races.base import EntrantPlace, RaceBase
from topicbus_follower.races.last_kept import LastKept
from topicbus_protocol.items import RaceChanges
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.ids import digest
from topicbus_shared.db.transaction import Reader
from topicbus_shared.journal.checkpoints import Snapshot


class EntrantResult(NamedTuple):
    """Its paths are relative to the workspace. Its trees last as long as the base's `scratch`."""

    moves: dict[str, Change]  # From the base's version of each file to the entrant's.
    before: str
    after: str
    files: list[FileChange]
    remarks: list[str]  # These name what else the entrant changed, which no Keep applies.
    outside: list[str]  # What it changed outside the workspace's directory, from the top of the checkout.
    kept: LastKept | None  # The Keep in force, of whichever entrant.
    counts: RaceChanges


async def measure(db: Reader, base: RaceBase, repository: Repository, place: EntrantPlace) -> EntrantResult:
    """Reads the entrant's files. `repository` is the base's `scratch` in the first workspace."""
    record, worktree = base.read(), Path(place.worktree)
    if not await base.has_made(worktree):
        raise Rejected(f"The worktree of {place.label} is gone.")
    end = await base.snapshots(worktree).end_of_turn(Snapshot(record.tree, head=record.commit))
    everywhere = await (await Repository.open(worktree, base.store)).diff(record.tree, end.tree)
    of_setup = setup_changes.load(await queries.git_directory(worktree))
    moves, outside, by_setup = {}, [], []
    for path, change in everywhere.items():
        if change == of_setup.get(path):
            by_setup.append(path)
        elif not path.startswith(repository.prefix):
            outside.append(path)
        elif not change.is_submodule:
            moves[path.removeprefix(repository.prefix)] = change
    before, after = await write_trees(repository, moves)
    remarks = [
        f"{label}: {format_paths(paths, 5)}"
        for label, paths in (
            ("⚠️ Left out, as they are outside this workspace's directory", outside),
            ("Left out, as only the worktree's setup changed them", by_setup),
            ("Left out, as they are ignored, large or in another repository", end.changed),
        )
        if paths
    ]
    files = await changes.between(repository, before, after)
    added, removed = sum(file.added for file in files), sum(file.removed for file in files)
    kept = await last_kept.in_force(db, base, repository)
    is_kept = kept is not None and kept.label == place.label
    counts = RaceChanges(digest(before, after), len(files), added, removed, is_kept)
    return EntrantResult(moves, before, after, files, remarks, outside, kept, counts)
