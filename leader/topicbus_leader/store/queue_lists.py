"""The replies to /queue that have buttons (in table `questions`), so that a tap can bring one up to date.

A list's `ref` names both its row and its message. The row has a verdict whenever the list is not followed.
"""

import msgspec
from msgspec import Struct

from topicbus_leader.store.rows import to_json
from topicbus_shared.db.transaction import Reader, Tx


class QueueList(Struct, frozen=True, tag="queue"):
    workspace_id: str
    key: str  # Its buttons carry this.
    lane: str
    shown: str  # A digest of what its message shows.
    # The turns whose buttons were tapped to no effect yet, each with a digest of how it stood then.
    awaited: dict[str, str] = {}
    follow_until: float = 0.0
    remark: str = ""  # What the last tap did. It is shown under the list.

    @property
    def ref(self) -> str:
        return _ref(self.workspace_id, self.key)


def get(db: Reader, workspace_id: str, key: str) -> QueueList | None:
    return next(iter(_select(db, "id = ?", _ref(workspace_id, key))), None)


def followed(db: Reader, workspace_id: str) -> list[QueueList]:
    return _select(
        db, "id > ? AND id < ? AND verdict IS NULL", _ref(workspace_id, ""), _ref(workspace_id, "~")
    )


def save(tx: Tx, listed: QueueList) -> None:
    is_followed = listed.awaited or tx.now < listed.follow_until
    verdict = None if is_followed else ""
    tx.put(
        "questions", "id", id=listed.ref, at=tx.now, lane=listed.lane, body=to_json(listed), verdict=verdict
    )


def set_remark(tx: Tx, workspace_id: str, turn_id: str, remark: str) -> bool:
    """Has each list that awaits a change to this turn show the remark. Returns whether there is one."""
    awaiting = [listed for listed in followed(tx.db, workspace_id) if turn_id in listed.awaited]
    for listed in awaiting:
        save(tx, msgspec.structs.replace(listed, remark=remark))
    return bool(awaiting)


def _ref(workspace_id: str, key: str) -> str:
    return f"queue/{workspace_id}/{key}"


def _select(db: Reader, where: str, *values: str) -> list[QueueList]:
    rows = db.execute(f"SELECT body FROM questions WHERE {where}", values).fetchall()
    return [msgspec.json.decode(body, type=QueueList) for (body,) in rows]
