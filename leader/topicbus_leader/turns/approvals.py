"""An agent's requests for permission: shown as buttons, and answered at most once."""

import msgspec

from topicbus_leader.model.address import Origin
from topicbus_leader.model.commands import CloseApproval, OpenApproval
from topicbus_leader.render.text import Text, styled
from topicbus_leader.store import engine, followers, outbox, records
from topicbus_leader.store.outbox import Button, CloseButtons, SendMessage
from topicbus_protocol.items import ApprovalAnswer, ApprovalAsked, Option
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.ids import digest
from topicbus_shared.base.text import clip, excerpt
from topicbus_shared.db.transaction import Reader, Tx

BUTTON = "choose"

_STYLES = {"allow_once": "success", "reject_once": "danger"}
_EXPIRED = "⌛ No longer needed: the turn has ended."
_MAX_LABEL = 60


def ask(tx: Tx, workspace_id: str, asked: ApprovalAsked, origin: Origin | None) -> None:
    # The follower chose the id, so it is scoped: no workspace can touch another's request.
    key = digest(workspace_id, asked.request_id)
    if tx.db.execute("SELECT 1 FROM requests WHERE id = ?", (key,)).fetchone():
        return
    text = Text("❓ " if asked.is_question else "🔐 ") + styled(
        "bold", clip(asked.title.strip() or "The agent asks", 600)
    )
    if detail := clip(asked.detail.rstrip().expandtabs(4), 3000):
        text = text + "\n" + (Text(detail) if asked.is_question else styled("pre", detail))
    if asked.takes_text:
        text = text + "\n\n" + styled("italic", "Reply to this message to answer in your own words.")
    buttons = tuple(
        Button(_label(option), f"{BUTTON}:{key}:{index}", _STYLES.get(option.effect))
        for index, option in enumerate(asked.options)
    )
    message = SendMessage(text, origin, buttons, key)
    options = msgspec.json.encode((asked.request_id, asked.options)).decode()
    values = (key, workspace_id, asked.prompt_id, options, tx.now, outbox.encode(message), asked.takes_text)
    tx.db.execute("INSERT INTO requests VALUES (?, ?, ?, ?, NULL, ?, ?, ?)", values)
    engine.execute(tx, OpenApproval(workspace_id, asked.prompt_id, key, asked))
    outbox.append(tx, workspace_id, message)


def show_again(tx: Tx, workspace_id: str) -> None:
    """For a new topic: the agent still waits for buttons that may have gone with the old one."""
    for key in records.workspace(tx.db, workspace_id).requests:
        if not outbox.is_unsent(tx.db, workspace_id, key):
            message = tx.db.execute("SELECT message FROM requests WHERE id = ?", (key,)).fetchone()[0]
            outbox.append(tx, workspace_id, outbox.decode(message))


def answer(tx: Tx, key: str, given: int | str, remark: str = "") -> str:
    """Takes an option's index, or words, and returns the verdict. Any but the first raises `Rejected`."""
    row = tx.db.execute("SELECT * FROM requests WHERE id = ?", (key,)).fetchone()
    if row is None:
        raise Rejected("This request is no longer open.")
    if row["verdict"] is not None:
        raise Rejected(_EXPIRED if row["verdict"] == _EXPIRED else f"Already answered: {row['verdict']}")
    request_id, options = msgspec.json.decode(row["options"], type=tuple[str, tuple[Option, ...]])
    if isinstance(given, str) and row["takes_text"]:
        choice, verdict = ApprovalAnswer(request_id, "", given), f"✅ {excerpt(given)}"
    elif isinstance(given, int) and given < len(options):
        option = options[given]
        choice = ApprovalAnswer(request_id, option.id)
        verdict = f"{'🚫' if option.effect.startswith('reject') else '✅'} {_label(option)}"
    else:
        raise Rejected(f"Choose one of its {len(options)} options.")
    followers.deliver(tx, row["workspace_id"], choice)
    _close(tx, row["workspace_id"], key, verdict + remark)
    return verdict


def takes_reply(db: Reader, key: str) -> bool:
    query = "SELECT 1 FROM requests WHERE id = ? AND takes_text AND verdict IS NULL"
    return db.execute(query, (key,)).fetchone() is not None


def expire(tx: Tx, workspace_id: str, turn_id: str | None = None) -> None:
    """Closes the open requests of one turn, or all the workspace's, since the turn that made them is over."""
    for key in records.workspace(tx.db, workspace_id).requests:
        if turn_id in (None, _turn_of(tx.db, key)):
            _close(tx, workspace_id, key, _EXPIRED)


def forget(tx: Tx, workspace_id: str) -> None:
    """For a restored store, whose verdicts may never have been delivered. The follower asks again."""
    for key in records.workspace(tx.db, workspace_id).requests:
        _record_verdict(tx, workspace_id, key, _EXPIRED)
    tx.db.execute("DELETE FROM requests WHERE workspace_id = ?", (workspace_id,))


def prune(tx: Tx, before: float) -> None:
    tx.db.execute("DELETE FROM requests WHERE verdict IS NOT NULL AND at < ?", (before,))


def _close(tx: Tx, workspace_id: str, key: str, verdict: str) -> None:
    _record_verdict(tx, workspace_id, key, verdict)
    outbox.append(tx, workspace_id, CloseButtons(key, verdict))


def _record_verdict(tx: Tx, workspace_id: str, key: str, verdict: str) -> None:
    tx.db.execute("UPDATE requests SET verdict = ? WHERE id = ?", (verdict, key))
    engine.execute(tx, CloseApproval(workspace_id, _turn_of(tx.db, key), key, verdict))


def _turn_of(db: Reader, key: str) -> str:
    return str(db.execute("SELECT turn_id FROM requests WHERE id = ?", (key,)).fetchone()[0])


def _label(option: Option) -> str:
    return clip(" ".join(option.name.split()) or "(unnamed)", _MAX_LABEL)
