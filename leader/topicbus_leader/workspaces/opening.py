"""Opening a directory as a workspace, or changing a workspace's agent, once its machine has consented.

The rules:

1. The machine decides. Nothing is assigned but a path and an agent's name that its supervisor has given.
2. Opening what is open already changes nothing. With another agent, it makes a second workspace in that
   directory. Only a request that names the workspace replaces its agent.
3. The asker is told that a workspace is open only once its follower has registered.
4. A workspace that is assigned is open, even while it cannot start. So no request that fails can end that.
"""

from msgspec.structs import replace

from topicbus_leader.model.project_rules import rooted_at
from topicbus_leader.model.state import WorkspaceRecord
from topicbus_leader.store import (
    assignments,
    bindings,
    bot_state,
    dialogs,
    followers,
    hosts,
    lookup,
    openings,
    records,
    supervisors,
)
from topicbus_leader.store.openings import DirectoryRequest, OpeningRecord
from topicbus_leader.store.outbox import Button
from topicbus_leader.workspaces import admin, disconnect
from topicbus_protocol.messages import MAX_NAME_CHARS, AdminRequest, Located
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.ids import digest
from topicbus_shared.base.naming import workspace_name
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.transaction import Reader, Tx

OPEN = "open"  # A button's data. With a workspace's id it opens that one, and else it lists the repositories.

_NO_AGENT = "No agent is installed{on}. `topicbus doctor` there says how to install one."

_MAX_AGENT_BUTTONS = 30


def no_supervisor(db: Reader, machine: str) -> str:
    where = hosts.name_of(db, machine) or "the bot's machine"
    return (
        f"No supervisor is running on {where}, so nothing was opened. Run `topicbus up` there, or "
        "`topicbus service install` to keep it running."
    )


def buttons_while_offline(db: Reader, workspace: WorkspaceRecord) -> tuple[Button, ...]:
    """Offers to open a workspace that has no follower, if its machine has a supervisor to ask."""
    supervisor = supervisors.get(db, workspace.machine)
    can_open = supervisor is not None and supervisor.online and not assignments.get(db, workspace.id)
    return (Button("Open it", f"{OPEN}:{workspace.id}", "primary"),) if can_open else ()


def apply_located(tx: Tx, settings: Settings, opening_id: str, located: Located) -> None:
    """Acts on the machine's answer: refuses, asks for the agent, or assigns the workspace."""
    opening = openings.get(tx.db, opening_id)
    if opening is None or not isinstance(request := opening.request, DirectoryRequest):
        return
    try:
        with tx.attempt():
            if located.refusal:
                raise Rejected(located.refusal)
            _open(tx, settings, opening, request, located)
    except Rejected as refusal:
        openings.finish(tx, opening, str(refusal), failed=True)


def choose_agent(tx: Tx, request_id: str, dialog: dialogs.AgentDialog, index: int) -> str | None:
    """Handles a tap on an agent. Returns the verdict, or None if the dialog has no such choice."""
    if index >= len(dialog.agents):
        return None
    openings.add(tx, request_id, replace(dialog.request, agent=dialog.agents[index], asks_for_agent=False))
    return f"Asked for {dialog.agents[index]}."


def announce_open(tx: Tx, workspace_id: str) -> None:
    """Tells those who wait for this workspace that its follower has registered."""
    for opening in openings.waiting_for(tx.db, workspace_id):
        process, name = followers.get(tx.db, workspace_id).process, lookup.shown_name_of(tx.db, workspace_id)
        assert process is not None
        where = _where_to_write(tx.db, workspace_id)
        openings.finish(tx, opening, f"✅ {name} is open, with {process.agent}. {where}")


def _open(
    tx: Tx, settings: Settings, opening: OpeningRecord, request: DirectoryRequest, located: Located
) -> None:
    agent = request.agent.lower()
    if agent and agent not in located.agents:
        listed = ", ".join(located.agents) or "none"
        on = hosts.on_machine(tx.db, request.machine)
        raise Rejected(f"No agent named {agent} is installed{on}. There are: {listed}.")
    served = _served_in(tx.db, request.machine, located.path, request.name)
    same = [each for each in served if not agent or _agent_of(tx.db, each.id) == agent]
    if same and not request.asks_for_agent:
        _show_open(tx, settings, opening, request, located, same[0])
        return
    chosen = None if request.asks_for_agent else agent or _default_agent(tx.db, request, located)
    if chosen is None:
        current = _agent_of(tx.db, served[0].id) if served else ""
        _ask_for_agent(tx, opening, replace(request, directory=located.path), located.agents, current)
    elif served and request.name:
        _change_agent(tx, opening, served[0], chosen)
    else:
        name = _name_for(tx.db, request, located.path, chosen, is_second=bool(served))
        openings.await_follower(
            tx, opening.id, assignments.assign(tx, request.machine, located.path, name, chosen)
        )


def _with_slot_in(db: Reader, machine: str, path: str) -> list[WorkspaceRecord]:
    return [
        workspace
        for workspace in records.workspaces(db)
        if (workspace.machine, workspace.path) == (machine, path) and bindings.get_live(db, workspace.id)
    ]


def _served_in(db: Reader, machine: str, path: str, name: str) -> list[WorkspaceRecord]:
    """Lists the directory's workspaces that are open, or only the one with this name."""
    return [
        workspace
        for workspace in _with_slot_in(db, machine, path)
        if name in ("", workspace.name) and _is_open(db, workspace.id)
    ]


def _is_open(db: Reader, workspace_id: str) -> bool:
    """Checks that it is assigned, even if it cannot start, or has a follower that was not told to leave."""
    if assignments.get(db, workspace_id):
        return True
    return not followers.get(db, workspace_id).is_away and bindings.require(db, workspace_id).on_exit is None


def _is_served_by_hand(db: Reader, workspace_id: str) -> bool:
    follower = followers.get(db, workspace_id)
    is_there = follower.online or not assignments.get(db, workspace_id)
    return is_there and follower.process is not None and not follower.process.is_supervised


def _agent_of(db: Reader, workspace_id: str) -> str:
    assignment, process = assignments.get(db, workspace_id), followers.get(db, workspace_id).process
    if process and _is_served_by_hand(db, workspace_id):
        return process.agent
    return (assignment and assignment.agent) or (process.agent if process else "")


def _default_agent(db: Reader, request: DirectoryRequest, located: Located) -> str | None:
    """Finds the agent that needs no asking. It is empty for the runner of a `[[projects]]` table."""
    offline = [
        each for each in _with_slot_in(db, request.machine, located.path) if request.name in ("", each.name)
    ]
    if len(offline) == 1 and (last := _agent_of(db, offline[0].id)) in located.agents:
        return last  # It goes on with its session.
    project = rooted_at(records.load_without_turns(db), request.machine, located.path)
    if project and project.agent in located.agents:
        return project.agent
    if located.default_agent is not None:
        return located.default_agent
    return located.agents[0] if len(located.agents) == 1 else None


def _name_for(db: Reader, request: DirectoryRequest, path: str, agent: str, *, is_second: bool) -> str:
    try:
        name = workspace_name(path, request.name or None)
    except ValueError as rule:
        raise Rejected(f"{rule} Open it with `topicbus workspace open` and --name.") from None
    if request.name:
        return name
    offline = [each for each in _with_slot_in(db, request.machine, path) if not _is_open(db, each.id)]
    if had_agent := [each for each in offline if _agent_of(db, each.id) == agent]:
        return had_agent[0].name  # It keeps its topic, its queue and its session.
    # One that is still starting has no records yet.
    starting = assignments.get(db, assignments.id_of(request.machine, path, name))
    if is_second or (
        starting and starting.agent != agent and openings.waiting_for(db, starting.workspace_id)
    ):
        return f"{name[: MAX_NAME_CHARS - len(agent) - 1]}-{agent}"
    return offline[0].name if len(offline) == 1 else name  # It keeps its topic and its queue.


def _show_open(
    tx: Tx,
    settings: Settings,
    opening: OpeningRecord,
    request: DirectoryRequest,
    located: Located,
    workspace: WorkspaceRecord,
) -> None:
    agent, name = _agent_of(tx.db, workspace.id), lookup.shown_name_of(tx.db, workspace.id)
    text = f"{name} is open already, with {agent}. {_where_to_write(tx.db, workspace.id)}"
    if workspace.archived:
        admin.execute_or_raise(
            tx,
            settings,
            AdminRequest(digest(opening.id, "unarchive"), "workspace", "unarchive", workspace.id),
        )
        text = f"{name} is unarchived, with {agent}. {_where_to_write(tx.db, workspace.id)}"
    if (assignment := assignments.get(tx.db, workspace.id)) and assignment.failure:
        text = f"{name} is open, but its last start failed: {assignment.failure}"
        openings.finish(tx, opening, f"{text}\n`topicbus up` tries again within a minute.", failed=True)
        return
    if not assignment and _is_served_by_hand(tx.db, workspace.id):
        text += " Its follower was started by hand, so it does not come back after a reboot."
    others = tuple(other for other in located.agents if other != agent)
    if others and request.asker.lane and not request.agent:
        text += " Or add another agent to that directory, in a topic of its own:"
        _offer_agents(tx, opening, replace(request, directory=located.path, name=""), others, text)
    else:
        openings.finish(tx, opening, text)


def _ask_for_agent(
    tx: Tx, opening: OpeningRecord, request: DirectoryRequest, agents: tuple[str, ...], current: str
) -> None:
    others = tuple(agent for agent in agents if agent != current)
    if not others:
        on = hosts.on_machine(tx.db, request.machine)
        raise Rejected(f"No other agent is installed{on}." if agents else _NO_AGENT.format(on=on))
    if not request.asker.lane:
        raise Rejected(f"Choose the agent with --agent. There are: {', '.join(others)}.")
    text = f"Which agent should work in {request.directory}{hosts.on_machine(tx.db, request.machine)}?"
    if current:
        text = (
            f"Which agent should replace {current}? The topic and the waiting prompts stay, "
            "but the new agent will not know the conversation so far."
        )
    _offer_agents(tx, opening, request, others, text)


def _offer_agents(
    tx: Tx, opening: OpeningRecord, request: DirectoryRequest, agents: tuple[str, ...], text: str
) -> None:
    choices = [
        Button(agent, str(index), beside=index % 3 > 0)
        for index, agent in enumerate(agents[:_MAX_AGENT_BUTTONS])
    ]
    dialog, asker = dialogs.AgentDialog(request, agents), request.asker
    dialogs.ask_in_lane(tx, asker.lane, dialog, text, (*choices, dialogs.CANCEL_BUTTON), asker.reply_to)
    openings.finish(tx, opening, "")


def _change_agent(tx: Tx, opening: OpeningRecord, workspace: WorkspaceRecord, agent: str) -> None:
    """The supervisor replaces its own follower between turns. Any other follower is stopped from here."""
    follower, name = followers.get(tx.db, workspace.id), lookup.shown_name_of(tx.db, workspace.id)
    text = f"{name} is changing to {agent}"
    if not _is_served_by_hand(tx.db, workspace.id):
        text += ", as soon as it has no turn or background job." if follower.online else "."
    elif workspace.running or (workspace.waiting and not follower.paused):
        raise Rejected(f"{name} is at work, so its agent stays. Try again when it is idle.")
    else:
        disconnect.ask_follower_to_exit(tx, workspace.id, delete=False)
        text += ". Its follower, which was started by hand, stops, and `topicbus up` keeps it from now on."
    if workspace.pause:
        text += f" The workspace is still {workspace.pause.describe(tx.now)}: /resume ends that."
    assignments.assign(tx, workspace.machine, workspace.path, workspace.name, agent)
    openings.finish(tx, opening, text)


def _where_to_write(db: Reader, workspace_id: str) -> str:
    if (binding := bindings.require(db, workspace_id)).chat_id is None:
        return "The bot has no owner yet: `topicbus status` has the link to pair it."
    if bot_state.has_topics(db):
        return "Write in its topic."
    return f"Reply to its messages, or pick it with /use {binding.slot_label}."
