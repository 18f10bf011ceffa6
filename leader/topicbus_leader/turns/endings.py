"""What a turn's end does: it is recorded, and its answer or its failure is queued for the topic."""

import logging
from typing import assert_never

from msgspec.structs import replace

from topicbus_leader.model.address import Origin
from topicbus_leader.model.commands import EndTurn, Rule
from topicbus_leader.model.pause import Pause
from topicbus_leader.model.state import TurnRecord, TurnState
from topicbus_leader.model.turn_facts import facts_of
from topicbus_leader.render.answer import AnswerLayout, detail_beside_footer
from topicbus_leader.render.notice import notice
from topicbus_leader.render.text import Text, styled
from topicbus_leader.store import bindings, outbox, parked, records
from topicbus_leader.store.outbox import Button, SendMessage
from topicbus_leader.turns import change_buttons, pauses, queue, retry
from topicbus_protocol.items import Ended, TurnOutcome
from topicbus_shared.base.text import clip
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.transaction import Reader, Tx
from topicbus_shared.process.logs import log_context

log = logging.getLogger(__name__)

_JOINED = "It steered the turn that was running."
_HEADINGS = {
    TurnOutcome.FAILED: "❌ This turn failed.",
    TurnOutcome.STOPPED: "⏹ Stopped.",
    TurnOutcome.SKIPPED: "⏭ Skipped.",
}


def apply_ending(tx: Tx, settings: Settings, workspace_id: str, ended: Ended, answer: AnswerLayout) -> None:
    turn = records.own_turn(tx.db, workspace_id, ended.prompt_id)
    if ended.outcome is TurnOutcome.PARKED:
        if turn:
            queue.park(
                tx,
                turn,
                ended.detail or "its follower had handed it back, so it may have run in another workspace",
            )
        return
    if turn and turn.joins:  # The turn that it joined has said all that there is to say.
        queue.end_turn(tx, EndTurn(workspace_id, turn.id, TurnState(ended.outcome), detail=_JOINED))
        return
    command = EndTurn(workspace_id, ended.prompt_id, TurnState(ended.outcome), ended.text, ended.detail)
    command = replace(command, facts=facts_of(ended))
    refusal = queue.end_turn(tx, command).refusal
    # A restored store may not know the turn, but the user still waits for its answer.
    if refusal and refusal.rule is not Rule.UNKNOWN_TURN:
        return
    if turn and turn.state is TurnState.PARKED:
        parked.drop_prompt(tx, turn.id)  # It turns out to have run, so a retry would run it twice.
    context = log_context(records.name_of(tx.db, workspace_id), ended.prompt_id)
    log.info("Recorded the turn as %s", ended.outcome, extra=context)

    origin = turn.origin if turn else None
    footer = Text("\n") + answer.footer if answer.footer.text and not answer.parts else Text()
    # These go under the turn's last message. A terminal gets none: there, the next line would answer them.
    changes = change_buttons.buttons(tx.db, workspace_id, ended.checkpoint)
    remark = detail_beside_footer(ended)
    is_answer_last = ended.outcome is TurnOutcome.ANSWERED and not remark
    _post_answer(tx, workspace_id, ended, answer, origin, changes if is_answer_last else ())
    match ended.outcome:
        case TurnOutcome.ANSWERED:
            if remark or (changes and not answer.parts):
                text = notice(remark, "italic") + footer if remark else answer.footer
                outbox.post(tx, workspace_id, text, reply_to=origin, buttons=changes, is_event=True)
        case TurnOutcome.FAILED | TurnOutcome.STOPPED | TurnOutcome.SKIPPED:
            detail = notice(ended.detail and f"\n{ended.detail}")
            text = styled("bold", _HEADINGS[ended.outcome]) + detail + footer
            if turn and ended.outcome is TurnOutcome.FAILED:
                pause = pauses.pause_for_blocker(tx, settings, turn, ended.blocker)
                _post_with_buttons(tx, replace(turn, state=TurnState.FAILED), text, pause, changes)
            else:
                outbox.post(tx, workspace_id, text, reply_to=origin, buttons=changes, is_event=True)
        case TurnOutcome.INTERRUPTED:
            _handle_interruption(tx, settings, workspace_id, turn, ended.detail)
        case _:
            assert_never(ended.outcome)


def _handle_interruption(
    tx: Tx, settings: Settings, workspace_id: str, turn: TurnRecord | None, cause: str
) -> None:
    text = notice(
        " ".join(filter(None, ["⚡ This turn was interrupted.", cause, "Part of its work may be done."]))
    )
    if turn is None:
        outbox.post(tx, workspace_id, text)
        return
    policy = _on_interrupt(tx.db, settings, turn)
    turn = replace(turn, state=TurnState.INTERRUPTED)
    if turn.origin is None:  # The prompt is not in the chat to be replied to, so it is quoted.
        text += Text("\n") + styled("blockquote", clip(turn.text, 300))
    if policy == "next":
        _post_with_buttons(tx, turn, text, None)
    elif policy == "continue" and pauses.continue_unasked(tx, turn):
        outbox.post(tx, workspace_id, text + "\n\n▶️ Queued to continue.", reply_to=turn.origin, is_event=True)
    else:
        _post_with_buttons(tx, turn, text, pauses.pause_for_interruption(tx, turn))


def _on_interrupt(db: Reader, settings: Settings, turn: TurnRecord) -> str:
    """Chooses what follows an interruption: the setting, unless that would go against the user's wish."""
    binding = bindings.get(db, turn.workspace_id)
    if records.workspace(db, turn.workspace_id).deleted or (binding and binding.on_exit):
        return "next"  # They ended it themselves, as with /disconnect.
    if settings.on_interrupt == "continue" and turn.state is not TurnState.RUNNING:
        return "next"  # A steering message that was being handed over. The agent may have read it.
    return settings.on_interrupt


def _post_with_buttons(
    tx: Tx, turn: TurnRecord, text: Text, pause: Pause | None, changes: tuple[Button, ...] = ()
) -> None:
    buttons = retry.buttons(turn)
    if pause is not None:
        text += "\n\n" + pauses.explain(tx.db, turn.workspace_id, pause, tx.now)
        buttons = (*pauses.buttons(pause), *buttons)
    outbox.post(
        tx,
        turn.workspace_id,
        text,
        reply_to=turn.origin,
        buttons=buttons + changes,
        ref=turn.id,
        is_event=True,
    )
    if buttons:
        outbox.show_in_terminals(tx, turn.workspace_id, SendMessage(Text(), buttons=buttons, ref=turn.id))


def _post_answer(
    tx: Tx,
    workspace_id: str,
    ended: Ended,
    answer: AnswerLayout,
    origin: Origin | None,
    buttons: tuple[Button, ...],
) -> None:
    if answer.rich is not None and answer.parts:
        first, *later = answer.parts
        message = SendMessage(first, origin, buttons, rich=answer.rich, later_parts=tuple(later))
        outbox.append(tx, workspace_id, message, is_event=True)
        return
    under_parts = () if answer.attached else buttons
    outbox.post(tx, workspace_id, answer.parts, reply_to=origin, buttons=under_parts, is_event=True)
    if answer.attached:
        upload = outbox.store_upload(tx, "answer.md", ended.text.encode())
        caption = Text("That was only part of it. Here is the whole answer.\n") + answer.footer
        outbox.append(tx, workspace_id, SendMessage(caption, buttons=buttons, upload=upload), is_event=True)
