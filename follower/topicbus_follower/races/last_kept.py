"""A race's last Keep, and whether it is still in force. Two results must not mix in one workspace."""

import asyncio
from collections.abc import Mapping

import msgspec
from msgspec import Struct

from topicbus_follower.git import history, restore
from topicbus_follower.git.repository import Blob, Change, Repository
from topicbus_follower.races.base import RaceBase
from topicbus_shared.base.files import write_atomically
from topicbus_shared.db.transaction import Reader
from topicbus_shared.journal import checkpoints

_FILE_NAME = "kept.json"


class LastKept(Struct, frozen=True):
    label: str
    version: str
    checkpoint: int
    paths: bytes  # As `encode_paths` lists them.
    replaced: tuple[Blob | None, ...]  # What each of those files was before.


async def save(db: Reader, base: RaceBase, label: str, version: str, moves: Mapping[str, Change]) -> None:
    """Call it before the files move, while no turn can take the next checkpoint."""
    number = max((each.number for each in checkpoints.newest_first(db)), default=0) + 1
    replaced = tuple(move.before for move in moves.values())
    kept = LastKept(label, version, number, checkpoints.encode_paths(moves), replaced)
    await asyncio.to_thread(write_atomically, base.store / _FILE_NAME, msgspec.json.encode(kept))


def forget(base: RaceBase) -> None:
    (base.store / _FILE_NAME).unlink(missing_ok=True)


async def in_force(db: Reader, base: RaceBase, repository: Repository) -> LastKept | None:
    """Reads the last Keep, unless it was undone or all of its files were put back by hand."""
    try:
        kept = msgspec.json.decode((base.store / _FILE_NAME).read_bytes(), type=LastKept)
    except (FileNotFoundError, msgspec.DecodeError):
        return None
    if any(kept.checkpoint in each.undoes for each in history.in_effect(checkpoints.newest_first(db))):
        return None
    replaced = dict(zip(checkpoints.decode_paths(kept.paths), kept.replaced, strict=True))
    now = await restore.read_files(repository, replaced, store=False)
    return kept if any(now.get(path) != blob for path, blob in replaced.items()) else None
