"""The life of an assigned workspace: its follower sleeps, fails to start, or finds its assignment gone.

The rules:

1. A follower sleeps only in a commit which finds that it has every delivery. Any later delivery ends the
   sleep in its own commit, so none can fall between the two.
2. A follower that was started for an assignment is not admitted without one. Else a supervisor with an old
   list could bring a deleted workspace back.
3. The user hears once of each cause that keeps a follower from starting. The supervisor keeps trying,
   unless the workspace was only being opened.
"""

from topicbus_leader.store import (
    assignments,
    bindings,
    followers,
    lookup,
    openings,
    outbox,
    records,
    supervisors,
)
from topicbus_leader.store.followers import Departure
from topicbus_protocol.messages import Register, StartFailed
from topicbus_shared.base.errors import Rejected
from topicbus_shared.db.transaction import Reader, Tx


def require_assignment(db: Reader, workspace_id: str, request: Register) -> None:
    if request.is_assigned and assignments.get(db, workspace_id) is None:
        process = (
            followers.get(db, workspace_id).process if records.workspace_or_none(db, workspace_id) else None
        )
        if process is None or process.birth != request.birth:  # One that reconnects is told to stop.
            raise Rejected(f"{request.name} has been disconnected or deleted.")


def try_to_sleep(tx: Tx, workspace_id: str, delivery_cursor: int) -> bool:
    """Lets a follower exit until it is needed. Returns False if a delivery is on its way to it."""
    if followers.get(tx.db, workspace_id).delivery_head > delivery_cursor:
        return False
    followers.acknowledge(tx, workspace_id, delivery_cursor)
    followers.go_offline(tx, workspace_id)
    followers.mark_left(tx, workspace_id, Departure.SAID_GOODBYE)
    assignments.fall_asleep(tx, workspace_id)
    return True


def record_failure(tx: Tx, machine: str, failed: StartFailed) -> None:
    workspace_id = assignments.id_of(machine, failed.path, failed.name)
    assignment, binding = assignments.get(tx.db, workspace_id), bindings.get_live(tx.db, workspace_id)
    if assignment is None or (binding and followers.get(tx.db, workspace_id).online):
        return
    if assignment.has_registered:  # It ran and then died, which recovery reports. It may well start again.
        assignments.record_exit(tx, workspace_id, "")
    elif waiting := openings.waiting_for(tx.db, workspace_id):
        assignments.remove(tx, workspace_id)
        for opening in waiting:
            openings.finish(tx, opening, f"{failed.name} was not opened: {failed.cause}", failed=True)
    elif binding is None:
        assignments.remove(tx, workspace_id)
    elif failed.cause != assignment.failure:
        assignments.record_exit(tx, workspace_id, failed.cause)
        text = f"⚠️ {lookup.shown_name(tx.db, binding)} could not be started: {failed.cause}"
        outbox.post(tx, workspace_id, f"{text}\nIts prompts are kept, and `topicbus up` keeps trying.")


def is_about_to_start(db: Reader, workspace_id: str, now: float) -> bool:
    """Checks that an offline workspace's supervisor is starting it, or is about to be back to do so."""
    assignment = assignments.get(db, workspace_id)
    supervisor = supervisors.get(db, assignment.machine) if assignment and not assignment.failure else None
    return supervisor is not None and (supervisor.online or supervisor.is_expected(now))
