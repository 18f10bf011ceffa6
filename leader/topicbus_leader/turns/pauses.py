"""Pausing a workspace after a turn that the next one would fare no better than, and resuming it.

The rules:

1. The leader owns the pause. It begins in the commit that ends the turn, and reaches the follower as
   `Configure`. The follower starts nothing between such a turn and the leader's reply.
2. Resuming is one commit: the pause ends, and the turn's successor goes to the front of the queue. A turn
   has at most one successor, so it runs again once, whoever resumes and however often.
3. A new prompt that ends a pause reruns nothing, since it may be the same request written again.
4. None of this ends a visit to the desk. `desk_visits.py` does, once the terminal program has ended.
5. `budget.py` says when the budget pauses a workspace. Only the user's own Resume overrides that.
"""

import asyncio
import time

from msgspec.structs import replace

from topicbus_leader.model import pause as pause_rules
from topicbus_leader.model.commands import PauseWorkspace, Resume
from topicbus_leader.model.pause import Pause, PauseReason, Rerun
from topicbus_leader.model.state import TurnRecord, TurnState, WorkspaceRecord, id_after_retry
from topicbus_leader.store import bindings, budget_day, engine, followers, outbox, records, signals
from topicbus_leader.store.outbox import Button, CloseButtons, RowState
from topicbus_leader.turns import desk_visits, queue, queue_control, retry
from topicbus_protocol import capabilities
from topicbus_protocol.items import Blocker, is_self_started
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import plural
from topicbus_shared.base.times import show_when
from topicbus_shared.base.waiting import wait_for_event
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Reader, Tx

RESUME = "resume"
STAY_PAUSED = "stay"
OVER_BUDGET = "budget"

_LOOK_BACK = 200  # Turns that are read to count the failures in a row.
_CLOCK_CHECK_S = 10.0  # A timer does not count the time that the machine is suspended.
_WHAT_RESUMING_DOES = {Rerun.RETRY: "is tried again", Rerun.CONTINUE: "is continued"}


def pause_for_blocker(tx: Tx, settings: Settings, turn: TurnRecord, blocker: Blocker | None) -> Pause | None:
    """Pauses the workspace of a failed turn. Returns None if that calls for no pause, or there is one."""
    if blocker is None:
        return None
    blocker = replace(blocker, did_work=True) if is_self_started(turn.id) else blocker  # It has no prompt.
    failures = records.ended_in_a_row(tx.db, turn.workspace_id, TurnState.FAILED, _LOOK_BACK)
    pause = pause_rules.after_blocker(blocker, turn.id, failures, tx.now, waits=settings.on_limit == "wait")
    return _begin(tx, turn.workspace_id, pause) if pause else None


def pause_for_interruption(tx: Tx, turn: TurnRecord) -> Pause | None:
    return _begin(tx, turn.workspace_id, Pause(PauseReason.INTERRUPTED, turn.id, Rerun.NONE))


def continue_unasked(tx: Tx, turn: TurnRecord) -> bool:
    """Continues an interrupted turn. Returns False if too many in a row have been."""
    interruptions = records.ended_in_a_row(tx.db, turn.workspace_id, TurnState.INTERRUPTED, _LOOK_BACK)
    if interruptions > pause_rules.MAX_CONTINUATIONS:
        return False
    _run_first(tx, turn, Rerun.CONTINUE)
    return True


def explain(db: Reader, workspace_id: str, pause: Pause, now: float) -> str:
    """Words a pause for the message of the turn that caused it."""
    if pause.until is not None:
        text = f"⏸ Paused. It resumes at {show_when(pause.until, now)}, {_time_left(pause.until - now)}."
    else:
        text = f"⏸ Paused until you resume{' or write again' * pause.ends_on_prompt}."
    if rerun := _WHAT_RESUMING_DOES.get(pause.rerun):
        text += f" {'Then' if pause.until else 'If you resume,'} this turn {rerun}."
    workspace = records.workspace(db, workspace_id)
    if workspace.pause and (until := workspace.pause.budget_until):
        text += f" The budget is used up too, so nothing starts before {show_when(until, now)}."
    if workspace.waiting:
        text += f" Keeping {plural(workspace.waiting, 'waiting prompt')}."
    return text


def buttons(pause: Pause) -> tuple[Button, ...]:
    if pause.desk_visit:
        return (desk_visits.button(pause.desk_visit),)
    if pause.until is None:
        return (Button("Resume", f"{RESUME}:{pause.turn_id}", "primary"),)
    return (
        Button("Resume now", f"{RESUME}:{pause.turn_id}", "primary"),
        Button("Don't resume", f"{STAY_PAUSED}:{pause.turn_id}", beside=True),
    )


def resume_button(workspace: WorkspaceRecord) -> tuple[Button, ...]:
    """Makes the one button that ends the workspace's pause, or its first cause."""
    if (pause := workspace.pause) is None:
        return ()
    if pause.budget_until and pause.budget_ends_last and not pause.desk_visit:
        return (budget_button("Resume for today", pause.budget_until, workspace.id),)
    return buttons(pause)[:1]


def budget_button(label: str, until: float, workspace_id: str) -> Button:
    """Makes a button for `budget.press`. With no workspace, it resumes all."""
    return Button(label, f"{OVER_BUDGET}:{until:.0f}:{workspace_id}", "primary")


def set_budget_pause(tx: Tx, workspace_id: str, until: float | None) -> None:
    """Makes the budget a cause of the workspace's pause, or with None no longer. Other causes stay."""
    workspace = records.workspace(tx.db, workspace_id)
    if until == (workspace.pause.budget_until if workspace.pause else None):
        return
    follower, has_slot = followers.get(tx.db, workspace_id), bindings.get(tx.db, workspace_id) is not None
    if until and (follower.lacks(capabilities.LIFECYCLE) or not has_slot):
        return
    pause = pause_rules.with_budget(workspace.pause, until)
    engine.execute(tx, PauseWorkspace(workspace_id, pause) if pause else Resume(workspace_id))
    # A delivery would wake a follower that sleeps. One with no work is configured when it next registers.
    if has_slot and (follower.online or workspace.waiting):
        queue.sync_configuration(tx, workspace_id)


def press(tx: Tx, action: str, turn_id: str) -> str:
    """Handles a tap on Resume or Don't resume. A button acts only on the pause that it came with."""
    if (turn := records.turn(tx.db, turn_id)) is None or (pause := _caused_by(tx.db, turn)) is None:
        raise Rejected("That pause is over.")
    if action == RESUME:
        resume(tx, turn.workspace_id)
        return _held_back(pause, tx.now) or "▶️ Resumed."
    verdict = "⏸ It stays paused until you resume."
    engine.execute(tx, PauseWorkspace(turn.workspace_id, pause := replace(pause, until=None)))
    keep = (*buttons(replace(pause, desk_visit="")), *retry.buttons(turn))
    outbox.append(tx, turn.workspace_id, CloseButtons(turn.id, verdict, keep))
    return verdict


def resume(tx: Tx, workspace_id: str) -> None:
    """Ends the pause that a turn caused."""
    if (pause := records.workspace(tx.db, workspace_id).pause) is None:
        return
    rest = pause.without_turn
    if engine.execute(tx, PauseWorkspace(workspace_id, rest) if rest else Resume(workspace_id)).applied:
        _go_on(tx, workspace_id, pause)


def apply_resumed(tx: Tx, workspace_id: str, pause: Pause) -> None:
    """Follows up the user's request to resume, which has ended the whole pause, the budget's part too."""
    if pause.budget_until and (today := budget_day.get(tx.db)):
        budget_day.save(tx, replace(today, resumed=today.resumed | {workspace_id}))
    _go_on(tx, workspace_id, replace(pause, budget_until=None))


def _held_back(pause: Pause, now: float) -> str:
    """Says what still holds a workspace back once its turn's pause has ended, if anything."""
    if pause.desk_visit:
        return "▶️ It resumes once the session is back from the desk."
    if pause.budget_until:
        return (
            f"⏸ The budget is used up, so it resumes at {show_when(pause.budget_until, now)}, or on /resume."
        )
    return ""


def _go_on(tx: Tx, workspace_id: str, pause: Pause) -> None:
    """Reruns the turn that caused a pause which has just ended, and lets the queue go on."""
    if bindings.get(tx.db, workspace_id) is None:
        return  # It has lost its slot. If it is served again, it is configured then.
    if turn := records.turn(tx.db, pause.turn_id):
        keep = () if _run_first(tx, turn, pause.rerun) else retry.buttons(turn)
        verdict = _held_back(pause, tx.now) or f"▶️ Resumed at {show_when(tx.now, tx.now)}."
        outbox.append(tx, workspace_id, CloseButtons(turn.id, verdict, keep))
    queue.sync_configuration(tx, workspace_id)


def resume_for_retry(tx: Tx, turn_id: str) -> None:
    """Ends the pause that a turn caused, now that the user has asked for that turn to run again."""
    if (turn := records.turn(tx.db, turn_id)) and _caused_by(tx.db, turn):
        resume(tx, turn.workspace_id)


def resume_for_prompt(tx: Tx, workspace_id: str, *, from_chat: bool) -> None:
    """Ends a pause that waits for the user to write again."""
    if (pause := records.workspace(tx.db, workspace_id).pause) is None or not pause.ends_on_prompt:
        return
    unsent = outbox.unsent(tx.db, workspace_id, pause.turn_id)
    if from_chat and any(row.state is RowState.PENDING for row in unsent):
        return  # They have not seen the failure yet.
    retry.drop_rerun(tx, workspace_id)
    resume(tx, workspace_id)


def queue_held_rerun(tx: Tx, workspace_id: str) -> None:
    """Makes the rerun that a pause holds the first waiting prompt, so that a handoff takes it along."""
    pause, turn = records.workspace(tx.db, workspace_id).pause, retry.held_rerun(tx.db, workspace_id)
    if pause and turn and not is_self_started(turn.id):  # Such work means nothing to another agent.
        _run_first(tx, turn, pause.rerun)
        retry.drop_rerun(tx, workspace_id)


def forget_reruns(tx: Tx) -> None:
    """Leaves every pause to the user. In a restored store, its turn may have run again since."""
    for workspace in records.workspaces(tx.db):
        if workspace.pause is not None:
            pause = replace(workspace.pause, rerun=Rerun.NONE, until=None)
            engine.execute(tx, PauseWorkspace(workspace.id, pause))


async def resume_when_due(db: Database) -> None:
    paused = db.signal(signals.PAUSES)
    while True:
        paused.clear()
        if not (ends := _ends(db.read)):
            await paused.wait()
        elif (left_s := min(ends.values()) - time.time()) > 0:
            await wait_for_event(paused, min(left_s, _CLOCK_CHECK_S))
        else:
            await db.write("pause.end", resume_due)
            await asyncio.sleep(0.1)


def resume_due(tx: Tx) -> None:
    for workspace_id, until in _ends(tx.db).items():
        if until <= tx.now:
            resume(tx, workspace_id)


def _begin(tx: Tx, workspace_id: str, pause: Pause) -> Pause | None:
    earlier = records.workspace(tx.db, workspace_id).pause
    if (earlier and earlier.turn_id) or not followers.get(tx.db, workspace_id).can(capabilities.LIFECYCLE):
        return None
    # The desk does not use the report stream, so its news can overtake the end of the turn that it awaited.
    stored = (
        replace(pause, desk_visit=earlier.desk_visit, budget_until=earlier.budget_until) if earlier else pause
    )
    if not engine.execute(tx, PauseWorkspace(workspace_id, stored)).applied:
        return None
    queue.sync_configuration(tx, workspace_id)
    tx.wake(signals.PAUSES)
    return pause


def _run_first(tx: Tx, turn: TurnRecord, rerun: Rerun) -> bool:
    """Queues the turn's successor if `rerun` asks, and puts it first. Returns whether it has one."""
    if rerun is not Rerun.NONE:
        retry.queue_again(tx, turn, retry.continuation(turn) if rerun is Rerun.CONTINUE else turn.text)
    if (successor := records.turn(tx.db, id_after_retry(turn.id))) and successor.state is TurnState.WAITING:
        queue_control.move_to_front(tx, successor)
    return successor is not None


def _caused_by(db: Reader, turn: TurnRecord) -> Pause | None:
    pause = records.workspace(db, turn.workspace_id).pause
    return pause if pause and pause.turn_id == turn.id else None


def _ends(db: Reader) -> dict[str, float]:
    return {
        workspace.id: workspace.pause.until
        for workspace in records.workspaces(db)
        if workspace.pause and workspace.pause.until is not None and not workspace.deleted
    }


def _time_left(seconds: float) -> str:
    """The leader's time zone may not be the phone's, so the time of day alone could mislead."""
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours >= 48:
        return f"in {round(hours / 24)} days"
    return f"in {hours} h {minutes} min" if hours else f"in {minutes} min" if minutes else "in a moment"
