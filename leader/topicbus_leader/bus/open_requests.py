"""Puts each stored request to open a workspace to the supervisors. Asking them again is harmless."""

import asyncio
from typing import assert_never

from topicbus_leader.bus.supervisor_connections import SupervisorConnections
from topicbus_leader.chat import open_menu
from topicbus_leader.store import openings, signals
from topicbus_leader.store.openings import Asker, DirectoryRequest, OpeningRecord, RepositorySearch
from topicbus_leader.store.waiting import wait_until
from topicbus_leader.workspaces import opening
from topicbus_protocol.messages import Located, OpenWorkspace
from topicbus_shared.base.errors import Rejected
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.database import Database


async def answer_open_requests(db: Database, settings: Settings, machines: SupervisorConnections) -> None:
    under_way: set[str] = set()

    async def answer(record: OpeningRecord) -> None:
        match record.request:
            case RepositorySearch():
                inventories = await machines.inventories()
                await db.write("open.list", lambda tx: open_menu.answer_search(tx, record, inventories))
            case DirectoryRequest(machine=machine, directory=directory):
                located = await machines.locate(machine, directory) or Located(
                    record.id, opening.no_supervisor(db.read, machine)
                )
                await db.write(
                    "open.assign", lambda tx: opening.apply_located(tx, settings, record.id, located)
                )
            case _:
                assert_never(record.request)
        under_way.remove(record.id)

    requested = db.signal(signals.OPENINGS)
    async with asyncio.TaskGroup() as group:
        while True:
            requested.clear()
            for record in openings.unassigned(db.read):
                if record.id not in under_way:
                    under_way.add(record.id)
                    group.create_task(answer(record))
            await requested.wait()


async def open_for_client(db: Database, request: OpenWorkspace) -> str:
    """Stores a terminal's request, and waits for its result. Raises `Rejected` if that is a failure."""
    wanted = DirectoryRequest(
        Asker(), request.machine, request.directory, request.agent, request.name.strip()
    )
    await db.write("open.request", lambda tx: openings.add(tx, request.id, wanted))

    def finished() -> OpeningRecord | None:
        record = openings.get(db.read, request.id)
        return record if record and record.result is not None else None

    await wait_until(db, signals.OPENINGS, lambda: finished() is not None)
    record = finished()
    assert record is not None and record.result is not None
    if record.failed:
        raise Rejected(record.result)
    return record.result
