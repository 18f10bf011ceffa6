"""/diff and /undo: what they answer, and how an undo is carried through.

An undo commits an intent, moves the files, and commits its report. If the move fails, the files are moved
back. If the follower dies, the next one finds the intent and goes on from there.
"""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator, Sequence

from topicbus_follower.file_moves import MoveFailed, move_files, write_trees
from topicbus_follower.git import changes, history, objects, restore, undo
from topicbus_follower.git.changes import PATCH_IS_CUT, describe_left_alone, format_paths
from topicbus_follower.git.checkpointer import Checkpointer
from topicbus_follower.git.command import GitError
from topicbus_follower.git.repository import Repository
from topicbus_follower.workspace import LocalWorkspace
from topicbus_protocol.items import CHECKPOINT_PREFIX, GitAction, GitOffer, GitProposal, Notice, Patch, Report
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import encodable
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import checkpoints
from topicbus_shared.journal.checkpoints import CHECKPOINTS_KEPT, Checkpoint, Snapshot
from topicbus_shared.journal.git_actions import UndoIntent

_TAKE_BACK = "back"
_LAST_TURN = ("", "turn", "last")


class CheckpointActions:
    def __init__(
        self,
        db: Database,
        workspace: LocalWorkspace,
        checkpointer: Checkpointer,
        hide_token: Callable[[str], str],
    ) -> None:
        self._db = db
        self._workspace = workspace
        self._checkpointer = checkpointer
        self._hide_token = hide_token

    async def diff(self, argument: str) -> Report:
        scope = argument.strip().lower()
        async with self._checkpointer.using() as repository:
            if scope in ("session", "all"):
                if not (before := checkpoints.session_tree(self._db.read)):
                    raise Rejected("This session has had no turn with a checkpoint.")
                after = (await self._checkpointer.snapshots.take()).tree
                return await self._show(repository, before, after, "Since this session began", [])
            if scope.startswith(CHECKPOINT_PREFIX):
                return await self._diff_of_turn(repository, scope)
            usage = "/diff shows the last turn, /diff 3 the last three, and /diff session the whole session."
            count = _parse_count(scope, usage)
            recent, chosen = self._choose(count)
            diffs = []
            for turn in chosen:
                after = turn.after or (await self._checkpointer.snapshots.take()).tree
                with _explaining(_LOST_OBJECTS):
                    diffs.append(await repository.diff(turn.before, after))
            combined, edited_between = history.combine(diffs)
            remarks = self._remarks(history.since(recent, chosen))
            if edited_between:
                remarks.append(
                    f"This includes edits made between the turns to {format_paths(edited_between)}."
                )
            heading = "\n".join([*history.preface(recent, chosen, count), _heading(chosen)])
            heading += "" if all(turn.exact for turn in chosen) else ", and whatever came since"
            return await self._show(repository, *await write_trees(repository, combined), heading, remarks)

    async def propose_undo(self, argument: str) -> Report:
        scope, lines = argument.strip().lower(), []
        async with self._checkpointer.using() as repository:
            with _explaining("Nothing was undone, since the last turn's end cannot be recorded."):
                await self._checkpointer.complete_open()
            if scope == _TAKE_BACK:
                recent = checkpoints.newest_first(self._db.read)
                if not (chosen := history.undos_in_effect(recent)[:1]):
                    raise Rejected("There is no undo to take back.")
                remarks = []
            elif scope.startswith(CHECKPOINT_PREFIX):
                recent, turn = self._find_undoable(scope)
                chosen, head = [turn], (await self._checkpointer.snapshots.take()).head
                remarks = self._remarks(chosen) + history.what_came_later(recent, turn, head)
            else:
                usage = (
                    "/undo takes back the last turn, /undo 3 the last three, and /undo back the last undo."
                )
                count = _parse_count(scope, usage)
                recent, chosen = self._choose(count)
                lines = history.preface(recent, chosen, count)
                remarks = self._remarks(history.since(recent, chosen))
            plan = await self._plan(repository, chosen)
            if scope.startswith(CHECKPOINT_PREFIX) and not plan.moves and not plan.keeps:
                raise Rejected(
                    f"Nothing to undo: the files are as they were before {history.describe(chosen)}."
                )
            remarks += await undo.warnings(repository, plan)
        lines.append(f"Take back {history.describe(chosen)}?")
        for label, paths in (
            ("Restores", plan.restores),
            ("Deletes", plan.deletes),
            ("Keeps, since they are older than the turn", plan.keeps),
        ):
            if paths:
                lines.append(f"{label}: {format_paths(paths, 10)}")
        if not all(turn.exact for turn in chosen):
            remarks.append("⚠️ A turn's end was not recorded, so this includes any edits made since.")
        action = GitAction("undo", scope) if scope.startswith(CHECKPOINT_PREFIX) else _undo_action(chosen)
        return GitProposal("\n".join([*lines, *remarks]), action)

    async def prepare_undo(self, argument: str) -> UndoIntent:
        """Checks an undo that the user has agreed to, and stores both versions of its files."""
        chosen, remarks = self._agreed_to(argument)
        snapshots = [checkpoints.snapshot_before(self._db.read, turn.number) for turn in chosen]
        async with self._checkpointer.using() as repository:
            began, plan = time.time(), await self._plan(repository, chosen)
            before, after = await write_trees(repository, plan.moves)
            self._checkpointer.pin(before, after)
            await objects.sync(repository, began)
            remarks += await undo.warnings(repository, plan)
        private = {path for snapshot in snapshots for path in snapshot.private}
        private.update(path for path in plan.deletes if restore.is_private(self._workspace.path / path))
        return UndoIntent(
            before,
            after,
            undoes=tuple(turn.number for turn in chosen),
            subject=history.describe(chosen),
            remarks="\n".join(remarks),
            takes_undo_back=chosen[0].is_undo,
            private=checkpoints.encode_paths(private & plan.moves.keys()),
            folders=checkpoints.encode_paths(snapshots[-1].folders),
        )

    async def carry_out_undo(self, intent: UndoIntent, *, is_resumed: bool) -> Callable[[Tx], Report]:
        """Moves the files. Returns the write that records what happened, which gives the report."""
        try:
            moved, edited = await move_files(
                self._checkpointer, self._workspace, intent, is_resumed=is_resumed
            )
            return functools.partial(_record_undo, intent=intent, moved=moved, edited=edited)
        except MoveFailed as failure:
            outcome = (
                "⚠️ The undo failed, and could not be taken back. Only some files may be back."
                if failure.is_half_done
                else "Nothing was undone."
            )
            notice = Notice(f"{outcome} {failure} Mend that, and {self._how_to_repeat(intent)}.")
        return lambda tx: notice

    def how_to_retry(self, refused: GitAction) -> str:
        """Words the next step if the action came from an undo's button, which a tap uses up."""
        undos = history.undos_in_effect(checkpoints.newest_first(self._db.read))[:1]
        is_button = refused.confirmed and undos and refused.argument == str(undos[0].number)
        return " To take the undo back later, send /undo back." if is_button else ""

    def _how_to_repeat(self, intent: UndoIntent) -> str:
        if intent.takes_undo_back:
            return f"send /undo {_TAKE_BACK}"
        last = history.last_changes(checkpoints.newest_first(self._db.read), len(intent.undoes))
        is_last = intent.undoes == tuple(turn.number for turn in last)
        return f"send /undo {len(last)}" if is_last else "tap that turn's Undo again"

    async def _diff_of_turn(self, repository: Repository, argument: str) -> Report:
        recent, turn = self._find(argument)
        remarks = ["It has been undone."] if history.is_undone(recent, turn) else self._remarks([turn])
        return await self._show(repository, turn.before, turn.after or "", _heading([turn]), remarks)

    def _find(self, argument: str) -> tuple[list[Checkpoint], Checkpoint]:
        """Reads all checkpoints, and picks the one that an answer's button names."""
        recent = checkpoints.newest_first(self._db.read)
        if (turn := history.with_key(recent, argument.removeprefix(CHECKPOINT_PREFIX))) is None:
            raise Rejected(_NO_SUCH_CHECKPOINT)
        return recent, turn

    def _find_undoable(self, argument: str) -> tuple[list[Checkpoint], Checkpoint]:
        recent, turn = self._find(argument)
        if history.is_undone(recent, turn):
            raise Rejected(f"{_heading([turn])} has been undone already.")
        return recent, turn

    def _agreed_to(self, argument: str) -> tuple[list[Checkpoint], list[str]]:
        """Finds what a confirmed undo takes back, and the remarks on that."""
        if argument.startswith(CHECKPOINT_PREFIX):
            chosen = [self._find_undoable(argument)[1]]
            return chosen, self._remarks(chosen)
        recent = checkpoints.newest_first(self._db.read)
        chosen = [each for each in history.undos_in_effect(recent) if str(each.number) == argument]
        chosen = chosen or history.last_changes(recent, argument.count(",") + 1)
        if _undo_action(chosen).argument != argument or not all(turn.after for turn in chosen):
            raise Rejected("Nothing was undone: a later turn or undo has changed files. Send /undo again.")
        return chosen, [] if chosen[0].is_undo else self._remarks(history.since(recent, chosen))

    def _choose(self, count: int) -> tuple[list[Checkpoint], list[Checkpoint]]:
        """Reads all checkpoints, and picks the last changes. Raises `Rejected` if there is none."""
        recent = checkpoints.newest_first(self._db.read)
        if chosen := history.last_changes(recent, count):
            return recent, chosen
        turns = history.turns_in_effect(recent)
        lines = self._remarks(turns)
        if history.undos_in_effect(recent):
            lines.insert(
                0, "Every recent turn that changed files has been undone. /undo back takes an undo back."
            )
        elif all(turn.before for turn in turns):
            lines.insert(0, "No changes: no recent turn has changed a file that checkpoints hold.")
        raise Rejected("\n".join(lines))

    def _remarks(self, turns: Sequence[Checkpoint]) -> list[str]:
        return history.beyond_checkpoints(turns, self._checkpointer.last_failure)

    async def _plan(self, repository: Repository, chosen: Sequence[Checkpoint]) -> undo.UndoPlan:
        steps = [
            undo.UndoStep(checkpoints.snapshot_before(self._db.read, turn.number), turn.after or "")
            for turn in chosen
        ]
        if len(await objects.sizes(repository, _trees(chosen))) < len(_trees(chosen)):
            raise Rejected(f"Nothing was undone. {_LOST_OBJECTS}")
        return await undo.plan(repository, steps)

    async def _show(
        self, repository: Repository, before: str, after: str, heading: str, remarks: list[str]
    ) -> Report:
        with _explaining(_LOST_OBJECTS):
            if not (changed := await changes.between(repository, before, after)):
                return Notice("\n".join([f"{heading}: no changes.", *remarks]))
            text, is_whole = await changes.patch(repository, before, after)
        lines = [f"{heading}:", changes.summary(changed, 20), *remarks]
        return Patch("\n".join(lines + ([] if is_whole else [PATCH_IS_CUT])), self._hide_token(text))


_NO_SUCH_CHECKPOINT = (
    f"That turn's checkpoint is gone, so nothing was done. Only the last {CHECKPOINTS_KEPT} turns keep one, "
    "fewer if they are large, and a replaced journal loses them."
)
_LOST_OBJECTS = (
    "That checkpoint is no longer stored whole: the repository was replaced or pruned, the journal was "
    "restored from a backup, or newer checkpoints needed the room."
)


@contextlib.contextmanager
def _explaining(meaning: str) -> Iterator[None]:
    try:
        yield
    except GitError as error:
        raise GitError(f"{meaning} {error}") from None


def _parse_count(argument: str, usage: str) -> int:
    """Reads a number of turns, as in "3" or "3 turns"."""
    if argument in _LAST_TURN:
        return 1
    digits = argument.removeprefix("last").removesuffix("s").removesuffix("turn").strip()
    if not (digits.isdecimal() and len(digits) < 9 and int(digits)):
        raise Rejected(usage)
    if int(digits) > CHECKPOINTS_KEPT:
        raise Rejected(f"Only the last {CHECKPOINTS_KEPT} turns have checkpoints.")
    return int(digits)


def _heading(chosen: Sequence[Checkpoint]) -> str:
    subject = history.describe(chosen)
    return subject[0].upper() + subject[1:]


def _trees(chosen: Sequence[Checkpoint]) -> set[str]:
    return {tree for turn in chosen for tree in (turn.before, turn.after) if tree}


def _undo_action(chosen: Sequence[Checkpoint]) -> GitAction:
    return GitAction("undo", ",".join(str(turn.number) for turn in chosen))


def _record_undo(tx: Tx, intent: UndoIntent, moved: list[str], edited: list[str]) -> Report:
    files = format_paths(sorted({*moved} - {*edited})) or "no file"
    if intent.takes_undo_back:
        note = (
            f"[The user took back {intent.subject}. These files are as they were before that undo: {files}]"
        )
    else:
        note = f"[The user ran /undo on {intent.subject}. These files are back as they were before: {files}]"
    before = Snapshot(intent.before, private=checkpoints.decode_paths(intent.private))
    number = checkpoints.add_undo(tx, intent.subject, before, intent.after, intent.undoes, note)
    done = "↪️ The undo is taken back" if intent.takes_undo_back else "↩️ Undone"
    lines = [f"{done}: {files}. The agent is told with your next prompt.", intent.remarks]
    if edited:
        lines.append(describe_left_alone(edited))
    offer = GitOffer("Take the undo back", GitAction("undo", str(number), confirmed=True))
    return Notice(encodable("\n".join(filter(None, lines))), None if intent.takes_undo_back else offer)
