"""Lists an ACP agent's earlier sessions, for /sessions."""

import time
from datetime import datetime

from acp import schema
from acp.client.connection import ClientSideConnection

from topicbus_protocol.items import Option
from topicbus_shared.base.times import show_when

MAX_PAGES = 100
_MAX_LISTED = 10


async def list_sessions(connection: ClientSideConnection, cwd: str) -> list[Option]:
    """Lists the latest sessions in this directory, newest first."""
    latest = sorted((await read_sessions(connection, cwd)).values(), key=_updated_at, reverse=True)
    return [Option(session.session_id, _label(session)) for session in latest[:_MAX_LISTED]]


async def read_sessions(connection: ClientSideConnection, cwd: str) -> dict[str, schema.SessionInfo]:
    """Reads all sessions in this directory, by their ids."""
    found: dict[str, schema.SessionInfo] = {}
    cursors: list[str | None] = [None]
    # An empty page is not the end: Codex pages over all directories, and filters each page afterwards.
    for _ in range(MAX_PAGES):
        page = await connection.list_sessions(cwd=cwd, cursor=cursors[-1])
        found |= {session.session_id: session for session in page.sessions}
        if not page.next_cursor or page.next_cursor in cursors:
            break
        cursors.append(page.next_cursor)
    return found


def _updated_at(session: schema.SessionInfo) -> float:
    """Reads the session's last use as a Unix time. It is 0 if the agent gives none that can be read."""
    try:
        return datetime.fromisoformat(session.updated_at or "").astimezone().timestamp()
    except (ValueError, OverflowError, OSError):
        return 0


def _label(session: schema.SessionInfo) -> str:
    title = session.title or session.session_id
    return f"{show_when(when, time.time())} · {title}" if (when := _updated_at(session)) else title
