"""The pause while a session is at the desk, in the agent's own terminal program.

The rules:

1. A lock on the workspace's machine keeps the agent off the session (the follower's `desk/files.py`). This
   pause only shows that, so a late or a lost message here makes no second writer.
2. A visit ends only on word that its program has ended. Taking the session back just asks for that.
3. `topicbus desk` may be killed before it says so. So the follower hears of each visit, and reports its end.
"""

from topicbus_leader.model.commands import PauseWorkspace, Resume
from topicbus_leader.model.pause import with_desk
from topicbus_leader.model.state import WorkspaceRecord
from topicbus_leader.render.text import Text, styled
from topicbus_leader.store import bindings, engine, followers, hosts, lookup, outbox, records, signals
from topicbus_leader.store.outbox import Button, CloseButtons
from topicbus_leader.turns import queue
from topicbus_protocol import capabilities
from topicbus_protocol.items import WatchDesk
from topicbus_protocol.messages import DeskVisit
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.ids import digest, workspace_id
from topicbus_shared.base.naming import shell_word
from topicbus_shared.base.text import plural
from topicbus_shared.base.times import show_when
from topicbus_shared.db.transaction import Reader, Tx

TAKE_BACK = "desk"
TAKE_BACK_LABEL = "Take back"


def record(tx: Tx, request: DeskVisit) -> str:
    """Applies what `topicbus desk` says. It repeats itself, and may say so too late."""
    workspace = records.workspace_or_none(tx.db, request.workspace)
    if workspace is None or workspace.deleted or bindings.get(tx.db, workspace.id) is None:
        raise Rejected("The leader does not know this workspace.")
    if not followers.get(tx.db, workspace.id).can(capabilities.DESK):
        raise Rejected("The leader knows only an older follower of this workspace.")
    if request.is_over:
        end(tx, workspace.id, request.id)
    elif request.id != _visit_of(workspace) and not engine.stored_receipt(
        tx.db, _over_id(workspace.id, request.id)
    ):
        _begin(tx, workspace, request.id)
    return "Noted."


def end(tx: Tx, workspace_id: str, visit_id: str, changes: str = "") -> None:
    """Ends this visit's pause, and leaves any that a turn caused. `changes` tells what files it changed."""
    engine.claim_request_id(tx, _over_id(workspace_id, visit_id))
    workspace = records.workspace(tx.db, workspace_id)
    if workspace.pause is None or workspace.pause.desk_visit != visit_id:
        return
    rest = workspace.pause.without_desk
    if not engine.execute(tx, PauseWorkspace(workspace_id, rest) if rest else Resume(workspace_id)).applied:
        return
    if bindings.get(tx.db, workspace_id) is None:
        return
    queue.sync_configuration(tx, workspace_id)
    tx.wake(signals.PAUSES)
    _close_button(tx, workspace_id, visit_id)
    text = "📱 The session is back from the desk."
    if rest:
        text += f" The workspace is still {rest.describe(tx.now)}."
    elif workspace.waiting and not workspace.archived and followers.get(tx.db, workspace_id).online:
        text += f" It goes on with {plural(workspace.waiting, 'waiting prompt')}."
    outbox.post(tx, workspace_id, Text(text) + (styled("italic", f"\n{changes}") if changes else ""))


def take_back(tx: Tx, workspace_id: str) -> str:
    """Asks the follower to end the terminal program. Returns the reply for the user."""
    follower, visit_id = followers.get(tx.db, workspace_id), _visit_of(records.workspace(tx.db, workspace_id))
    if not follower.can(capabilities.DESK):  # It was replaced by an older one, which would never answer.
        engine.execute(tx, Resume(workspace_id))
        queue.sync_configuration(tx, workspace_id)
        return "Resumed. This follower is too old to end the terminal program, so quit that yourself."
    followers.deliver(tx, workspace_id, WatchDesk(visit_id, take_back=True))
    if follower.is_away:
        return "The session will be taken back from the desk once this workspace's follower runs."
    return "Taking the session back from the desk."


def button(visit_id: str, *, beside: bool = False) -> Button:
    return Button(TAKE_BACK_LABEL, f"{TAKE_BACK}:{visit_id}", "primary", beside)


def press(tx: Tx, visit_id: str) -> str:
    """Handles a tap on Take back. A button acts only on the visit that it came with."""
    for workspace in records.workspaces(tx.db):
        if visit_id and _visit_of(workspace) == visit_id and not workspace.deleted:
            return take_back(tx, workspace.id)
    raise Rejected("That visit to the desk is over.")


def refuse_during_visit(db: Reader, workspace_id: str) -> None:
    if _visit_of(records.workspace(db, workspace_id)):
        raise Rejected("The session is at the desk, so nothing was done. /resume takes it back.")


def describe(db: Reader, workspace_id: str) -> tuple[Text, tuple[Button, ...]]:
    """Answers /desk: with the command to run, or with a button if the session is at the desk already."""
    workspace, follower = records.workspace(db, workspace_id), followers.get(db, workspace_id)
    if visit_id := _visit_of(workspace):
        return Text(_whereabouts(db, workspace)), (button(visit_id),)
    if follower.process is None:
        raise Rejected("This workspace has never had an agent, so it has no session to take to a terminal.")
    if not follower.can(capabilities.DESK):
        raise Rejected("This follower is too old to give its session to a terminal. Upgrade and restart it.")
    if not follower.process.desk_command:
        raise Rejected(
            f"topicbus knows no terminal program for {follower.process.agent or 'this agent'}. "
            "`topicbus attach` chats with it from a terminal."
        )
    machine = hosts.name_of(db, workspace.machine) or "the machine that runs the bot"
    command = f"{follower.process.desk_command} {_as_argument(db, workspace)}"
    text = Text(f"To go on in the agent's own terminal program, run this on {machine}:\n")
    return text + styled("code", command) + "\n\nPrompts wait here until you quit that program.", ()


def _begin(tx: Tx, workspace: WorkspaceRecord, visit_id: str) -> None:
    if earlier := _visit_of(workspace):  # Only one can hold the lock, so that one is over.
        engine.claim_request_id(tx, _over_id(workspace.id, earlier))
        _close_button(tx, workspace.id, earlier)
    pause = with_desk(workspace.pause, visit_id)
    assert pause is not None
    engine.execute(tx, PauseWorkspace(workspace.id, pause))
    queue.sync_configuration(tx, workspace.id)
    followers.deliver(tx, workspace.id, WatchDesk(visit_id))
    outbox.post(
        tx, workspace.id, Text(_whereabouts(tx.db, workspace)), buttons=(button(visit_id),), ref=visit_id
    )


def _over_id(workspace_id: str, visit_id: str) -> str:
    """Names the receipt that keeps a visit which is over from beginning again."""
    return digest("desk over", workspace_id, visit_id)


def _close_button(tx: Tx, workspace_id: str, visit_id: str) -> None:
    outbox.append(tx, workspace_id, CloseButtons(visit_id, f"Over at {show_when(tx.now, tx.now)}."))


def _whereabouts(db: Reader, workspace: WorkspaceRecord) -> str:
    where = hosts.on_machine(db, workspace.machine)
    return (
        f"🖥 The session is at the desk{where}, in the agent's terminal program. Prompts wait until that "
        "exits. Taking the session back ends it."
    )


def _visit_of(workspace: WorkspaceRecord) -> str:
    return workspace.pause.desk_visit if workspace.pause else ""


def _as_argument(db: Reader, workspace: WorkspaceRecord) -> str:
    """Names a workspace so that its own machine finds no other, even if that knows no slots or titles."""
    others = [each for each in records.workspaces(db) if each.id != workspace.id]
    is_clear = not any((each.machine, each.name) == (workspace.machine, workspace.name) for each in others)
    if hosts.is_host(db, workspace.machine):
        named = [binding.workspace_id for binding in lookup.bindings_named(db, workspace.name)]
        is_clear = named == [workspace.id]
    if is_clear and not workspace.name.startswith("-"):
        return shell_word(workspace.name)
    return workspace_id(workspace.path, workspace.name)
