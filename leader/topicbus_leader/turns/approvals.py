"""An agent's approvals and questions: shown with buttons, and answered at most once.

An approval belongs to the turn that asked it. It stays open until the user answers or that turn ends.
"""

from collections.abc import Iterable

from topicbus_leader.model.address import Origin
from topicbus_leader.model.commands import CloseApproval, OpenApproval
from topicbus_leader.model.state import ApprovalRecord, ApprovalState, TurnState
from topicbus_leader.render.text import Text, styled
from topicbus_leader.store import approval_records, engine, followers, outbox, records
from topicbus_leader.store.outbox import Button, CloseButtons, SendMessage
from topicbus_protocol.items import ApprovalAnswer, ApprovalAsked, Option
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.ids import digest
from topicbus_shared.base.text import clip, excerpt
from topicbus_shared.db.transaction import Reader, Tx

BUTTON_PREFIX = "choose"

_BUTTON_STYLES = {"allow_once": "success", "reject_once": "danger"}
_EXPIRED = "⌛ No longer needed: the turn has ended."
_MAX_LABEL = 60


def ask(tx: Tx, workspace_id: str, asked: ApprovalAsked, origin: Origin | None) -> None:
    """Opens an approval and shows it. A follower asks again whenever it registers, and that is ignored."""
    # The follower chose its id, so it is mixed with the workspace's: none can touch another's approval.
    approval_id = digest(workspace_id, asked.request_id)
    if engine.execute(tx, OpenApproval(workspace_id, asked.prompt_id, approval_id, asked)).events:
        message = _message(approval_id, asked, origin)
        approval_records.save_message(tx, approval_id, message)
        outbox.append(tx, workspace_id, message)


def show_again(tx: Tx, workspace_id: str) -> None:
    """Repeats the open approvals in a new topic, since their buttons may have gone with the old one."""
    for approval in approval_records.open_in(tx.db, workspace_id):
        if not outbox.is_unsent(tx.db, workspace_id, approval.id):
            outbox.append(tx, workspace_id, approval_records.message_of(tx.db, approval.id))


def answer(tx: Tx, approval_id: str, given: int | str, remark: str = "") -> str:
    """Delivers the user's answer: an option's index, or words. Returns the verdict to show.

    Raises `Rejected` if the approval has closed. `remark` follows the verdict in the topic.
    """
    approval = approval_records.get(tx.db, approval_id)
    if approval is None:
        raise Rejected("This request is no longer open.")
    if approval.state is ApprovalState.EXPIRED:
        raise Rejected(_EXPIRED)
    if approval.state is ApprovalState.ANSWERED:
        raise Rejected(f"Already answered: {approval.verdict}")
    if isinstance(given, str) and approval.takes_text:
        delivery, verdict = ApprovalAnswer(approval.follower_request_id, "", given), f"✅ {excerpt(given)}"
    elif isinstance(given, int) and given < len(approval.options):
        option = approval.options[given]
        delivery = ApprovalAnswer(approval.follower_request_id, option.id)
        verdict = f"{'🚫' if option.effect.startswith('reject') else '✅'} {_label(option)}"
    else:
        raise Rejected(f"Choose one of its {len(approval.options)} options.")
    followers.deliver(tx, approval.workspace_id, delivery)
    engine.execute(tx, CloseApproval(approval.workspace_id, approval.turn_id, approval.id, verdict + remark))
    outbox.append(tx, approval.workspace_id, CloseButtons(approval.id, verdict + remark))
    return verdict


def takes_reply(db: Reader, approval_id: str) -> bool:
    """Checks that this is an open approval which can be answered in words."""
    approval = approval_records.get(db, approval_id)
    return approval is not None and approval.takes_text and approval.state is ApprovalState.OPEN


def expire_for_turn(tx: Tx, workspace_id: str, turn_id: str) -> None:
    _expire(
        tx,
        [
            approval
            for approval in approval_records.open_in(tx.db, workspace_id)
            if approval.turn_id == turn_id
        ],
    )


def expire_all(tx: Tx, workspace_id: str) -> None:
    """Expires every open approval of a workspace whose agent is lost, whichever turn it names."""
    _expire(tx, approval_records.open_in(tx.db, workspace_id))


def expire_left_over(tx: Tx) -> None:
    """Expires open approvals whose turn is over. An older leader that took over can leave those behind."""
    for approval in approval_records.all_open(tx.db):
        turn = records.turn(tx.db, approval.turn_id)
        if turn and not turn.is_open and turn.state is not TurnState.PARKED:  # A parked turn may still run.
            _expire(tx, [approval])


def forget_all(tx: Tx, workspace_id: str) -> None:
    """Deletes a restored store's approvals, whose answers may never have arrived. The follower asks again."""
    for approval in approval_records.open_in(tx.db, workspace_id):
        engine.execute(tx, _expiry(approval))
    approval_records.delete_all(tx, workspace_id)


def _expire(tx: Tx, approvals: Iterable[ApprovalRecord]) -> None:
    for approval in approvals:
        engine.execute(tx, _expiry(approval))
        outbox.append(tx, approval.workspace_id, CloseButtons(approval.id, _EXPIRED))


def _expiry(approval: ApprovalRecord) -> CloseApproval:
    return CloseApproval(approval.workspace_id, approval.turn_id, approval.id, _EXPIRED, expired=True)


def _message(approval_id: str, asked: ApprovalAsked, origin: Origin | None) -> SendMessage:
    title = styled("bold", clip(asked.title.strip() or "The agent asks", 600))
    text = Text("❓ " if asked.is_question else "🔐 ") + title
    if detail := clip(asked.detail.rstrip().expandtabs(4), 3000):
        text = text + "\n" + (Text(detail) if asked.is_question else styled("pre", detail))
    if asked.takes_text:
        text = text + "\n\n" + styled("italic", "Reply to this message to answer in your own words.")
    buttons = tuple(
        Button(_label(option), f"{BUTTON_PREFIX}:{approval_id}:{index}", _BUTTON_STYLES.get(option.effect))
        for index, option in enumerate(asked.options)
    )
    return SendMessage(text, origin, buttons, approval_id)


def _label(option: Option) -> str:
    return clip(" ".join(option.name.split()) or "(unnamed)", _MAX_LABEL)
