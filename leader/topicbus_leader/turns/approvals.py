"""An agent's approvals and questions: shown with buttons, and answered at most once.

An approval belongs to the turn that asked it. It stays open until the user answers or that turn ends.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from topicbus_leader.model.address import Origin
from topicbus_leader.model.commands import CloseApproval, OpenApproval
from topicbus_leader.model.events import ApprovalOpened
from topicbus_leader.model.state import ApprovalRecord, ApprovalState, TurnState
from topicbus_leader.render.approval import ApprovalLayout, button_labels, lay_out_approval
from topicbus_leader.render.text import Text
from topicbus_leader.store import (
    approval_records,
    dialogs,
    engine,
    event_log,
    followers,
    message_index,
    outbox,
    records,
)
from topicbus_leader.store.outbox import Button, CloseButtons, RowState, SendMessage
from topicbus_protocol.items import ApprovalAnswer, ApprovalAsked
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.ids import digest
from topicbus_shared.base.text import clip, excerpt
from topicbus_shared.db.transaction import Reader, Tx
from topicbus_shared.process.birth import Liveness

BUTTON_PREFIX = "choose"
MAX_VERDICT_CHARS = 158  # A full message of an approval has room for this, or its buttons could not close.

_BUTTON_STYLES = {"allow_once": "success", "reject_once": "danger"}
_UNASKED = "✅ Allowed without asking"
_EXPIRED = "⌛ No longer needed: the turn has ended."
_DIED = "⌛ No longer needed: its turn died before it got an answer."
_ASKED_AGAIN = "➡️ Asked again in the workspace's new topic."
_OFFLINE = "\nIts follower is offline. The agent gets this only if it still waits."


def ask(
    tx: Tx, workspace_id: str, asked: ApprovalAsked, layout: ApprovalLayout, origin: Origin | None
) -> None:
    """Opens an approval and shows it. A follower asks again whenever it registers, and that is ignored."""
    # The follower chose its id, so it is mixed with the workspace's: none can touch another's approval.
    approval_id = digest(workspace_id, asked.request_id)
    if engine.execute(tx, OpenApproval(workspace_id, asked.prompt_id, approval_id, asked)).events:
        _post(tx, workspace_id, approval_id, asked, layout, origin)


def record_unasked(tx: Tx, workspace_id: str, asked: ApprovalAsked) -> None:
    """Records a request that its follower has allowed. The chat hears of it only if it shows it as open."""
    approval_id = digest(workspace_id, asked.request_id)
    shown = approval_records.get(tx.db, approval_id)
    if shown and shown.state is ApprovalState.OPEN:
        engine.execute(tx, CloseApproval(workspace_id, shown.turn_id, shown.id, _UNASKED, unasked=True))
        _close_buttons(tx, shown, _UNASKED)
        return
    # It gets an id of its own, since an answer that came too late may have closed the one that was shown.
    ids = (workspace_id, asked.prompt_id, digest(approval_id, "unasked"))
    engine.execute(tx, OpenApproval(*ids, asked, unasked=True), CloseApproval(*ids, _UNASKED, unasked=True))


def show_again(tx: Tx, workspace_id: str) -> None:
    """Repeats the open approvals whole in a new topic, since any part may have gone with the old one."""
    for approval in approval_records.open_in(tx.db, workspace_id):
        if (asked := as_asked(tx.db, approval)) is None:
            continue  # Its turn has ended, and was pruned.
        layout, unsent = lay_out_approval(asked), outbox.unsent(tx.db, workspace_id, approval.id)
        if sum(row.state is RowState.PENDING for row in unsent) == len(layout.parts) + bool(layout.file_name):
            continue  # All of it is still to be sent.
        turn = records.own_turn(tx.db, workspace_id, approval.turn_id)
        # A verdict reaches only the newest copy, so an earlier one loses its buttons now.
        outbox.append(tx, workspace_id, CloseButtons(approval.id, _ASKED_AGAIN))
        _post(tx, workspace_id, approval.id, asked, layout, turn.origin if turn else None)
        # The rest of the earlier copy would bring buttons without the start. It is removed only now, so that
        # no new row takes the id of one in flight. A file stays, since the sender may be reading it.
        for row in unsent:
            if isinstance(row.outgoing, SendMessage) and row.outgoing.upload is None:
                outbox.remove(tx, row)


def answer(tx: Tx, approval_id: str, given: int | str, remark: str = "") -> str:
    """Delivers the user's answer: an option's index, or words. Returns the verdict to show.

    Raises `Rejected` if the approval has closed. `remark` follows the verdict in the topic.
    """
    approval = approval_records.get(tx.db, approval_id)
    if approval is None:
        raise Rejected("This request is no longer open.")
    if approval.state is ApprovalState.EXPIRED:
        raise Rejected(_why_expired(tx.db, approval))
    if approval.state is ApprovalState.ANSWERED:
        raise Rejected(f"Already answered: {approval.verdict}")
    if _has_lost_its_follower(tx.db, approval):
        raise Rejected(_DIED)
    if isinstance(given, str) and approval.takes_text:
        delivery, verdict = ApprovalAnswer(approval.follower_request_id, "", given), f"✅ {excerpt(given)}"
    elif isinstance(given, int) and given < len(approval.options):
        option = approval.options[given]
        delivery = ApprovalAnswer(approval.follower_request_id, option.id)
        verdict = (
            f"{'🚫' if option.effect.startswith('reject') else '✅'} {button_labels(approval.options)[given]}"
        )
    else:
        raise Rejected(f"Choose one of its {len(approval.options)} options.")
    followers.deliver(tx, approval.workspace_id, delivery)
    engine.execute(tx, CloseApproval(approval.workspace_id, approval.turn_id, approval.id, verdict + remark))
    caveat = _OFFLINE if followers.get(tx.db, approval.workspace_id).is_away else ""
    _close_buttons(tx, approval, clip(verdict + remark, MAX_VERDICT_CHARS - len(caveat)) + caveat)
    return verdict


def withdraw_unshown(tx: Tx, workspace_id: str, approval_id: str) -> None:
    """Sends no more of an open request for permission that Telegram refused a part of, and rejects it."""
    if (index := rejection(tx.db, approval_id)) is None:
        return
    for row in outbox.unsent(tx.db, workspace_id, approval_id):
        outbox.delete_upload(tx, row.outgoing)
        outbox.remove(tx, row)
    answer(tx, approval_id, index, " (it could not be shown whole)")
    outbox.post(tx, workspace_id, "🚫 The agent's request was rejected, since it could not be shown whole.")


def takes_reply(db: Reader, approval_id: str) -> bool:
    """Checks that this is an open approval which can be answered in words."""
    approval = approval_records.get(db, approval_id)
    return (
        approval is not None
        and approval.takes_text
        and approval.state is ApprovalState.OPEN
        and not _has_lost_its_follower(db, approval)
    )


def rejection(db: Reader, approval_id: str) -> int | None:
    """Finds the option that rejects an open request for permission this once, if it has one."""
    approval = approval_records.get(db, approval_id)
    if approval is None or approval.state is not ApprovalState.OPEN or _has_lost_its_follower(db, approval):
        return None
    return next(
        (index for index, option in enumerate(approval.options) if option.effect == "reject_once"), None
    )


def answerable(db: Reader, workspace_id: str) -> list[ApprovalRecord]:
    """Lists a workspace's open approvals, oldest first, unless its follower has died."""
    opened = approval_records.open_in(db, workspace_id)
    return [approval for approval in opened if not _has_lost_its_follower(db, approval)]


def as_asked(db: Reader, approval: ApprovalRecord) -> ApprovalAsked | None:
    for entry in event_log.of_turn(db, approval.turn_id):
        if isinstance(entry.event, ApprovalOpened) and entry.event.approval_id == approval.id:
            return entry.event.asked
    return None


def buttons(approval_id: str, asked: ApprovalAsked) -> tuple[Button, ...]:
    return tuple(
        Button(
            label, f"{BUTTON_PREFIX}:{approval_id}:{index}", _BUTTON_STYLES.get(asked.options[index].effect)
        )
        for index, label in enumerate(button_labels(asked.options))
    )


def may_take_text(db: Reader, workspace_id: str) -> bool:
    return any(approval.takes_text for approval in approval_records.open_in(db, workspace_id))


def question_above(db: Reader, workspace_id: str, origin: Origin) -> str | None:
    """Finds the newest open question that takes words, of those that were in the chat before this message.

    A message that was written before the question arrived cannot be meant as its answer.
    """
    for approval in reversed(approval_records.open_in(db, workspace_id)):
        if takes_reply(db, approval.id) and not outbox.unsent(db, workspace_id, approval.id):
            sent = message_index.sent_with_ref(db, approval.id)
            if sent and sent.chat_id == origin.place.chat_id and sent.message_id < origin.message_id:
                return approval.id
    return None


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
        _close_buttons(tx, approval, _why_expired(tx.db, approval))


def _close_buttons(tx: Tx, approval: ApprovalRecord, verdict: str) -> None:
    dialogs.close_request_cards(tx, approval.id, verdict)
    with outbox.for_turn(tx, approval.turn_id):
        outbox.append(tx, approval.workspace_id, CloseButtons(approval.id, verdict))


def _expiry(approval: ApprovalRecord) -> CloseApproval:
    return CloseApproval(approval.workspace_id, approval.turn_id, approval.id, _EXPIRED, expired=True)


def _has_lost_its_follower(db: Reader, approval: ApprovalRecord) -> bool:
    """Checks for a follower that has died, and whose turn recovery has yet to end."""
    follower = followers.get(db, approval.workspace_id)
    return not follower.online and follower.liveness is Liveness.DEAD


def _why_expired(db: Reader, approval: ApprovalRecord) -> str:
    turn = records.turn(db, approval.turn_id)
    return _DIED if turn and turn.state in (TurnState.INTERRUPTED, TurnState.FAILED) else _EXPIRED


def _post(
    tx: Tx,
    workspace_id: str,
    approval_id: str,
    asked: ApprovalAsked,
    layout: ApprovalLayout,
    origin: Origin | None,
) -> None:
    """Queues the approval's messages. All have its id as their `ref`, so a reply to any of them finds it."""
    messages = [SendMessage(part, ref=approval_id) for part in layout.parts]
    if layout.file_name:
        upload = outbox.store_upload(tx, layout.file_name, layout.file)
        messages.insert(0, SendMessage(Text(), ref=approval_id, upload=upload))
    messages[0] = replace(messages[0], reply_to=origin)
    messages[-1] = replace(messages[-1], buttons=buttons(approval_id, asked))
    approval_records.save_message(tx, approval_id, messages[-1])
    with outbox.for_turn(tx, asked.prompt_id):
        for message in messages:
            outbox.append(tx, workspace_id, message, is_event=True)
