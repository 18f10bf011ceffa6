"""The supervisor's side of the bus: it serves the workspaces that the leader assigns, and the config's.

The leader stores what should run here, and sends all of it on each connection and at each change. So the
supervisor stores nothing, and a kill or a lost message costs nothing. `consent.py` decides what may run.
"""

import asyncio
import logging
import os

from msgspec import structs

from topicbus.supervisor import consent
from topicbus.supervisor.children import Child, Children
from topicbus.supervisor.configured import configured_children
from topicbus.supervisor.repositories import find_repositories
from topicbus_follower.runners.presets import available_agents
from topicbus_protocol.messages import (
    Assignment,
    Assignments,
    AssignmentState,
    BusMessage,
    Inventory,
    ListRepositories,
    Locate,
    StartFailed,
    Supervise,
)
from topicbus_shared.base.errors import Rejected, TopicbusError, Unreachable
from topicbus_shared.base.ids import workspace_id
from topicbus_shared.base.naming import topicbus_command
from topicbus_shared.base.text import clip, encodable
from topicbus_shared.base.waiting import Backoff, background_tasks, race, wait_for_event
from topicbus_shared.bus.connection import Connection, connect
from topicbus_shared.bus.remote import learn_addresses
from topicbus_shared.config.home import Home
from topicbus_shared.config.roots import real_roots
from topicbus_shared.config.settings import Settings
from topicbus_shared.process.build import RUNNING_BUILD

log = logging.getLogger(__name__)

_FIRST_LIST_S = 5.0
_REFUSED_RETRY_S = 5.0
_MAX_CAUSE_CHARS = 3000


async def serve_workspaces(home: Home, settings: Settings, children: Children) -> None:
    """Tells `children` which followers are wanted, until it is cancelled. An error stops `up`.

    It starts once a leader is ready, or at once on a joined machine. A restart ends it with no cleanup, as a
    kill would, and the next build calls it anew.
    """
    if not settings.workspaces and not settings.roots:
        log.info("%s has no `roots` and no [[workspaces]], so the chat can open nothing", home.config_file)
    for root in settings.roots:
        if not os.path.isdir(root):
            log.warning("%s is in `roots`, and is not a directory", root)
    await _AssignedWorkspaces(home, settings, children).run()


class _AssignedWorkspaces:
    """Owns the connection to the leader, and its latest list of assignments."""

    def __init__(self, home: Home, settings: Settings, children: Children) -> None:
        self._home = home
        self._settings = settings
        self._children = children
        self._connection: Connection | None = None
        self._assigned: dict[str, Assignment] = {}  # By this machine's own id of the workspace.
        self._allowed: dict[Assignment, Child] = {}  # Kept while it is awake, so that its `Child` is stable.
        self._changed = asyncio.Event()
        children.on_failure = self._report_failure

    async def run(self) -> None:
        await race(self._stay_connected(), self._keep_wanted_current())

    async def _stay_connected(self) -> None:
        backoff, logged = Backoff(0.02, 2 if self._home.remote.exists() else 0.5), ""
        request = Supervise(RUNNING_BUILD, os.getpid(), encodable(f"{topicbus_command(os.environ)} up"))
        while True:
            try:
                async with connect(self._home) as connection:
                    first = await connection.request(request, Assignments)
                    await asyncio.to_thread(learn_addresses, self._home, first.addresses)
                    backoff.reset()
                    self._connection, logged = connection, ""
                    await race(self._receive(connection, first), connection.keep_alive())
            except Unreachable:
                await asyncio.sleep(backoff.next())
            except TopicbusError as error:  # Such as a leader that knows no supervisors.
                self._changed.set()
                if logged != (logged := str(error)):
                    log.warning("Only the config's [[workspaces]] are served. %s", error)
                await asyncio.sleep(_REFUSED_RETRY_S)
            finally:
                self._connection = None

    async def _receive(self, connection: Connection, message: BusMessage) -> None:
        async def answer(question: Locate | ListRepositories) -> None:
            connection.send(await asyncio.to_thread(self._answer, question))

        async with background_tasks() as answers:  # A long search must not hold up a wake.
            while True:
                match message:
                    case Assignments(assigned):
                        self._assigned = {workspace_id(each.path, each.name): each for each in assigned}
                        self._changed.set()
                    case Locate() | ListRepositories():
                        answers.create_task(answer(message))
                        self._changed.set()  # The user may have put back a directory that was refused.
                    case _:
                        log.debug("Ignored a %s from the leader", type(message).__name__)
                message = await connection.receive()

    def _answer(self, question: Locate | ListRepositories) -> BusMessage:
        if isinstance(question, Locate):
            return consent.locate(self._home, self._settings, question)
        roots = real_roots(self._settings)
        agents = tuple(available_agents(self._settings))
        return Inventory(question.id, tuple(map(encodable, roots)), agents, *find_repositories(roots))

    async def _keep_wanted_current(self) -> None:
        if not await wait_for_event(self._changed, _FIRST_LIST_S):
            self._children.want_what_was_handed_over()  # So that a restart ends even with no leader in reach.
            await self._changed.wait()  # The config's followers wait: the list may give one another agent.
        backoff = Backoff(1, 30)
        replaced: set[str] = set()  # The config's followers that an assignment stands in for.
        configured = await asyncio.to_thread(configured_children, self._home, self._settings)
        while True:
            self._changed.clear()
            wanted, refusals = await asyncio.to_thread(self._decide, self._assigned)
            before, replaced = replaced, {key for key in configured if wanted.get(key) != configured[key]}
            # Its assignment ended with a /disconnect or a /delete, which the table must not undo.
            self._children.want(wanted, have_left=before - replaced)
            for key, refusal in refusals.items():
                self._report_failure(key, refusal)
            if not refusals:
                backoff.reset()
            # A directory may come back, as when its disk is mounted.
            await (wait_for_event(self._changed, backoff.next()) if refusals else self._changed.wait())

    def _decide(self, assigned: dict[str, Assignment]) -> tuple[dict[str, Child], dict[str, str]]:
        """Lists the followers that should run, and why each other awake assignment may not."""
        home, settings = self._home, self._settings
        replaced = [consent.configured_options(home, settings, each) for each in assigned.values()]
        remaining = tuple(options for options in settings.workspaces if options not in replaced)
        wanted = configured_children(home, structs.replace(settings, workspaces=remaining))
        earlier, self._allowed, refusals = self._allowed, {}, {}
        for key, assignment in assigned.items():
            if assignment.state == AssignmentState.AWAKE:
                try:
                    child = earlier.get(assignment) or consent.child_for(home, settings, assignment)
                    wanted[key] = self._allowed[assignment] = child
                except Rejected as refusal:
                    refusals[key] = str(refusal)
        return wanted, refusals

    def _report_failure(self, key: str, cause: str) -> None:
        if self._connection and (assignment := self._assigned.get(key)):
            cause = clip(encodable(cause), _MAX_CAUSE_CHARS)
            self._connection.send(StartFailed(assignment.path, assignment.name, cause))
