"""Queue handoff. A prompt has one owner at every instant: it moves only once its donor has given it up."""

from msgspec import Struct
from msgspec.structs import astuple

from topicbus_leader.model.commands import EndTurn, QueueTurn
from topicbus_leader.model.state import TurnState
from topicbus_leader.render.text import Text, styled
from topicbus_leader.store import bindings, followers, outbox, records
from topicbus_leader.turns import queue
from topicbus_protocol import capabilities
from topicbus_protocol.items import Prompt, PromptsReleased, ReleasePrompts
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.ids import digest
from topicbus_shared.base.text import excerpt, plural
from topicbus_shared.config.home import Home
from topicbus_shared.db.transaction import Reader, Tx
from topicbus_shared.journal.schema import journal_file
from topicbus_shared.process.birth import Liveness, liveness

_SHOWN = 10  # Moved prompts quoted in the recipient's topic, for each report.
_SILENT = "The follower (pid {pid}) is silent but alive. Its prompts move once it answers or is ended."


class HandoffRecord(Struct, frozen=True):
    id: str
    source_id: str
    target_id: str
    moved: int
    kept: int
    result: str | None  # None until the donor has answered.
    at: float


def get(db: Reader, move_id: str) -> HandoffRecord | None:
    row = db.execute("SELECT * FROM moves WHERE id = ?", (move_id,)).fetchone()
    return HandoffRecord(**row) if row else None


def successor_id(turn_id: str) -> str:
    """A moved prompt gets a new id, since its donor remembers the old one as ended and it may come back."""
    return digest(turn_id, "moved")


def awaited_donors(db: Reader) -> set[str]:
    return {row[0] for row in db.execute("SELECT source_id FROM moves WHERE result IS NULL")}


def involve(db: Reader, workspace_id: str) -> bool:
    query = "SELECT 1 FROM moves WHERE result IS NULL AND ? IN (source_id, target_id)"
    return db.execute(query, (workspace_id,)).fetchone() is not None


def prune(tx: Tx, before: float) -> None:
    tx.db.execute("DELETE FROM moves WHERE result IS NOT NULL AND at < ?", (before,))


def begin(tx: Tx, home: Home, move_id: str, source: str, target: str) -> None:
    """Starts a move, once per id. Raises `Rejected` if it makes no sense."""
    if get(tx.db, move_id):
        return
    donor, recipient = bindings.resolve(tx.db, source), bindings.resolve(tx.db, target)
    if donor == recipient:
        raise Rejected(f"Both are {donor.title}. Name another workspace to move its prompts to.")
    move = HandoffRecord(move_id, donor.workspace_id, recipient.workspace_id, 0, 0, None, tx.now)
    tx.db.execute("INSERT INTO moves VALUES (?, ?, ?, ?, ?, ?, ?)", astuple(move))
    link = followers.get(tx.db, move.source_id)
    if obstacle := _obstacle(link, home):
        _hand_over(tx, move, queue.withdraw(tx, move.source_id))
        _finish(tx, move, records.workspace(tx.db, move.source_id).waiting, obstacle)
    else:
        # Behind every prompt before it. If the donor is dead, recovery answers in its place.
        followers.deliver(tx, move.source_id, ReleasePrompts(move_id))
        if link.told_offline and link.follower and liveness(link.follower.birth) is Liveness.ALIVE:
            outbox.post(tx, move.source_id, _SILENT.format(pid=link.follower.birth.pid))


def take_released(tx: Tx, workspace_id: str, released: PromptsReleased) -> None:
    """Re-routes exactly the prompts that the donor gave up. With no move to follow, they are parked."""
    move = get(tx.db, released.move_id or "")
    if move is None or move.source_id != workspace_id or move.result is not None:
        for prompt in released.prompts:
            queue.park_released(tx, workspace_id, prompt)
        return
    _hand_over(tx, move, list(released.prompts))
    if released.last:
        _finish(tx, move, 0, "")


def abandon(tx: Tx, workspace_id: str, why: str) -> None:
    """Ends the moves whose release will never be answered."""
    query = "SELECT * FROM moves WHERE source_id = ? AND result IS NULL"
    for row in tx.db.execute(query, (workspace_id,)).fetchall():
        kept = records.workspace(tx.db, workspace_id).waiting
        _finish(tx, HandoffRecord(**row), kept, f"{why}. Try the move again")


def _obstacle(link: followers.FollowerRecord, home: Home) -> str | None:
    """Why nobody can give up the prompts in this workspace's journal now."""
    if link.follower is None:
        return "it has never had a follower"
    pid = link.follower.birth.pid
    later = "Move them when it is back, or see `topicbus machine gone --help`"
    state = liveness(link.follower.birth)
    if state is Liveness.DEAD:
        if journal_file(home.workspace(link.workspace_id)).exists():
            return None
        return f"its journal is not here, so nobody can tell which have run. {later}"
    if link.online or state is Liveness.ALIVE:
        return None if capabilities.HANDOFF in link.follower.capabilities else "its follower cannot hand over"
    return (
        f"its follower (pid {pid}) is unverifiable: it is on another host, in another container or another "
        f"user's, so it cannot be proved dead and may still run them. {later}"
    )


def _hand_over(tx: Tx, move: HandoffRecord, prompts: list[Prompt]) -> None:
    moved, is_remote = [], bool(records.workspace(tx.db, move.source_id).machine)
    for prompt in prompts:
        turn = records.turn(tx.db, prompt.id)
        if is_remote:  # Another machine says which prompts it gave up, but not what they are.
            if turn is None or turn.workspace_id != move.source_id:
                queue.park_released(tx, move.source_id, prompt)
                continue
            prompt = turn.prompt
        request = QueueTurn(
            move.target_id,
            successor_id(prompt.id),
            prompt.text,
            turn.origin if turn else None,
            prompt.files,
            turn.hops if turn else 0,
            inherited=True,
        )
        ending = EndTurn(move.source_id, prompt.id, TurnState.MOVED) if turn else None
        if queue.enqueue(tx, request, ending=ending).applied:
            moved.append(prompt)
    if moved:
        tx.db.execute("UPDATE moves SET moved = moved + ? WHERE id = ?", (len(moved), move.id))
        lines = [f"• {excerpt(prompt.text)}" for prompt in moved[:_SHOWN]]
        lines += ["…"] * (len(moved) > _SHOWN)
        heading = (
            f"📥 {plural(len(moved), 'prompt')} came here from {bindings.label(tx.db, move.source_id)}:\n"
        )
        outbox.post(tx, move.target_id, Text(heading) + styled("blockquote", "\n".join(lines)))


def _finish(tx: Tx, move: HandoffRecord, kept: int, why: str) -> None:
    moved = tx.db.execute("SELECT moved FROM moves WHERE id = ?", (move.id,)).fetchone()[0]
    source, target = bindings.label(tx.db, move.source_id), bindings.label(tx.db, move.target_id)
    result = f"Moved {plural(moved, 'waiting prompt')} from {source} to {target}."
    if kept:
        result += f" {source} keeps {plural(kept, 'prompt')}: {why}."
    tx.db.execute("UPDATE moves SET kept = ?, result = ? WHERE id = ?", (kept, result, move.id))
    outbox.post(tx, move.source_id, result)
