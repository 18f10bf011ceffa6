"""Keep: applies an entrant's changes to the first workspace, as a turn that /undo takes back.

It works as an undo does. It checks the files, commits an intent, moves the files and commits its report. If
the move fails, the files go back. If the follower dies, the next one goes on from the intent.
"""

import asyncio
import contextlib
import sqlite3
import time
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from topicbus_follower.action_calls import ActionCall, FollowerParts
from topicbus_follower.file_moves import MoveFailed, move_files, write_trees
from topicbus_follower.git import changes, objects, restore, undo
from topicbus_follower.git.changes import describe_left_alone, format_paths
from topicbus_follower.git.command import GitError
from topicbus_follower.git.repository import Change, Repository
from topicbus_follower.races import last_kept, results
from topicbus_follower.races.base import EntrantPlace, RaceBase
from topicbus_follower.races.results import EntrantResult
from topicbus_protocol.items import RaceChanges, RaceStepEnded
from topicbus_protocol.races import RaceErrand
from topicbus_shared.base.errors import Rejected, StoreError
from topicbus_shared.base.waiting import run_to_end
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import checkpoints, git_actions, turn_queue
from topicbus_shared.journal.checkpoints import Snapshot, decode_paths, encode_paths
from topicbus_shared.journal.ownership import recorded_owner
from topicbus_shared.journal.schema import journal_file, open_read_only
from topicbus_shared.process.birth import Liveness, liveness

_NOTHING_KEPT = "Nothing was kept."
_CUT_SHORT = (
    "⚠️ The follower died while it kept {label}'s result. Each file is whole, but some may not be there yet. "
    "That is finished when the follower starts again."
)


class _KeepIntent(Struct, frozen=True):
    before: str  # These four are as in `UndoIntent`.
    after: str
    private: bytes
    folders: bytes
    counts: RaceChanges
    summary: str
    remarks: tuple[str, ...]


class RaceKeeper:
    def __init__(self, parts: FollowerParts) -> None:
        self._parts = parts
        self._workspace = parts.plan.workspace
        self._checkpointer = parts.checkpointer

    async def keep(self, call: ActionCall, base: RaceBase, errand: RaceErrand) -> RaceStepEnded | None:
        """Returns None if it has committed its report itself, which no time-out may then replace."""
        ended = RaceStepEnded(errand.race_id, errand.step, errand.agent)
        if call.resumed is not None:
            await run_to_end(
                self._apply(call, base, ended, msgspec.msgpack.decode(call.resumed, type=_KeepIntent))
            )
            return None
        place = base.entrant(errand.agent)
        if not self._checkpointer.is_on:
            raise Rejected(f"{_NOTHING_KEPT} Checkpoints are off, so /undo could not take it back.")
        if await asyncio.to_thread(_is_at_work, self._parts.home.workspace(place.workspace_id)):
            raise Rejected(f"{_NOTHING_KEPT} {place.label} is still at work. Wait, or /stop it in its topic.")
        async with self._parts.turns.hold_turns():
            async with base.scratch(self._workspace.path) as scratch:
                result = await results.measure(call.db.read, base, scratch, place)
            ended = replace(ended, changes=result.counts)
            if result.counts.version != errand.version:
                text = f"{_NOTHING_KEPT} {place.label}'s files have changed since. Look again, and then Keep."
                return replace(ended, failed=True, text=text)
            # The same result again only finishes a Keep that was left half done.
            if result.kept and (result.kept.label, result.kept.version) != (place.label, errand.version):
                text = f"{_NOTHING_KEPT} You have kept {result.kept.label} already. /undo that first."
                return replace(ended, failed=True, text=text)
            if (intent := await self._prepare(base, place, result)) is None:
                lines = [f"✅ This workspace has {place.label}'s changes already.", *result.remarks]
                return replace(ended, text="\n".join(lines))
            await run_to_end(self._apply(call, base, ended, intent))
        return None

    async def _prepare(
        self, base: RaceBase, place: EntrantPlace, result: EntrantResult
    ) -> _KeepIntent | None:
        """Checks the files here, and stores both versions of each with the checkpoints."""
        async with self._checkpointer.using() as repository:
            await self._checkpointer.complete_open()  # Or an interrupted turn would end after this one.
            began = time.time()
            await _store_new_versions(repository, place, result.moves)
            moves = await undo.plan_moves(repository, result.moves, _NOTHING_KEPT, "the race began")
            if not moves:
                return None
            before, after = await write_trees(repository, moves)
            self._checkpointer.pin(before, after)
            await objects.sync(repository, began)
            summary = changes.summary(await changes.between(repository, before, after))
        private = [
            path
            for path, move in moves.items()
            if restore.is_private((self._workspace.path if move.before else Path(place.path)) / path)
        ]
        await last_kept.save(self._parts.db.read, base, place.label, result.counts.version, moves)
        return _KeepIntent(
            before, after, encode_paths(private), b"", result.counts, summary, (*result.remarks,)
        )

    async def _apply(
        self, call: ActionCall, base: RaceBase, ended: RaceStepEnded, intent: _KeepIntent
    ) -> None:
        if not (is_resumed := call.resumed is not None):
            await call.begin(msgspec.msgpack.encode(intent), _CUT_SHORT.format(label=ended.agent))
        ended = replace(ended, changes=intent.counts)
        try:
            moved, edited = await move_files(
                self._checkpointer, self._workspace, intent, is_resumed=is_resumed
            )
        except MoveFailed as failure:
            if not failure.is_half_done:
                with contextlib.suppress(OSError):
                    last_kept.forget(base)
            outcome = (
                "⚠️ Keep failed, and could not be taken back. Only some files may have changed."
                if failure.is_half_done
                else _NOTHING_KEPT
            )
            ended = replace(ended, failed=True, text=f"{outcome} {failure} Mend that, and Keep again.")
        else:
            intent = await self._leave_out(intent, edited) if edited else intent
            files = format_paths([path for path in moved if path not in edited]) or "none"

        def finish(tx: Tx) -> None:
            git_actions.finish(tx, call.seq, ended if ended.failed else _record(tx, ended, intent, files))

        await call.db.write("errand.end", finish)
        self._checkpointer.tidy_soon()

    async def _leave_out(self, intent: _KeepIntent, edited: list[str]) -> _KeepIntent:
        """Takes the files that were left alone out of the checkpoint, or /undo would refuse it over them."""
        intent = replace(intent, remarks=(*intent.remarks, describe_left_alone(edited)))
        with contextlib.suppress(GitError, OSError):
            async with self._checkpointer.using() as repository:
                began, moves = time.time(), await repository.diff(intent.before, intent.after)
                before, after = await write_trees(
                    repository, {path: moves[path] for path in moves.keys() - edited}
                )
                await objects.sync(repository, began)
                summary = changes.summary(await changes.between(repository, before, after))
                return replace(intent, before=before, after=after, summary=summary.removesuffix(": "))
        return intent


def _record(tx: Tx, ended: RaceStepEnded, intent: _KeepIntent, files: str) -> RaceStepEnded:
    text = "\n".join([f"✅ Kept {ended.agent}: {intent.summary}", *intent.remarks])
    if intent.before == intent.after:
        return replace(ended, text=text)
    note = f"[The user applied the work of another agent, {ended.agent}. These files have changed: {files}]"
    before = Snapshot(intent.before, private=decode_paths(intent.private))
    number = checkpoints.add_change(tx, f"Keep {ended.agent}", before, intent.after, note)
    counts = replace(intent.counts, is_kept=True)
    return replace(ended, text=text, changes=counts, checkpoint=checkpoints.key_of_change(tx.db, number))


def _is_at_work(state_directory: Path) -> bool:
    """Reads the entrant's journal, since its follower may be asleep or dead."""
    with contextlib.suppress(StoreError, sqlite3.Error):  # A follower does not run on a damaged journal.
        if (owner := recorded_owner(state_directory)) and liveness(owner) is not Liveness.DEAD:
            with open_read_only(journal_file(state_directory)) as journal:
                return turn_queue.has_running(journal) or turn_queue.can_start(journal)
    return False


async def _store_new_versions(
    repository: Repository, place: EntrantPlace, moves: Mapping[str, Change]
) -> None:
    """Copies the entrant's files to the checkpoints' objects, which outlive the race."""
    wanted = {path: move.after for path, move in moves.items() if move.after}
    if wanted:
        entrant = await Repository.open(Path(place.path), repository.objects.parent)
        await restore.read_files(entrant, wanted)
    stored = await objects.sizes(repository, (blob.id for blob in wanted.values()))
    if changed := [path for path, blob in wanted.items() if blob.id not in stored]:
        raise Rejected(f"{_NOTHING_KEPT} {place.label} is still changing {format_paths(changed, 5)}.")
