"""Ending a visit to the desk. Whoever owns the journal does it: the follower, or else `topicbus desk`."""

import asyncio
import contextlib
import os
from typing import TYPE_CHECKING

import psutil

from topicbus_follower.desk.files import DeskFiles, Visit
from topicbus_follower.runners.base import OptionKind
from topicbus_shared.db.database import Database
from topicbus_shared.journal import memory
from topicbus_shared.process.birth import Liveness, liveness
from topicbus_shared.process.markers import KnownProcess, ProcessTree, end_processes

if TYPE_CHECKING:
    from topicbus_follower.runners.dialects.terminal import TerminalProgram


async def finish(db: Database, files: DeskFiles, visit: Visit) -> None:
    """Ends what is left of the program, and stores the session that it was last on. It is safe to repeat."""
    await asyncio.to_thread(end_program, visit)
    session = visit.last_session
    if session is None:
        session = await asyncio.to_thread(last_session, visit)
    await db.write(
        "session.save", lambda tx: memory.remember(tx, visit.identity, OptionKind.SESSION, session)
    )
    files.visit.remove()
    files.notes.unlink(missing_ok=True)


def last_session(visit: Visit) -> str:
    terminal = terminal_program(visit.acp_command)
    return terminal.last_session(visit.run) if terminal else visit.run.session


def end_program(visit: Visit) -> None:
    """Ends the program, any daemon of its own that it has started, and what they are running now.

    What it has left running under another name cannot write the session. That stays, as it would without
    topicbus: it may be a server, an editor or a browser.
    """
    terminal = terminal_program(visit.acp_command)
    tree = ProcessTree([KnownProcess(visit.process, 0)] if visit.process else [])

    def find() -> set[psutil.Process]:
        is_alive = visit.process is not None and liveness(visit.process) is Liveness.ALIVE
        writers = set()
        for pid, found in tree.find(visit.id).items():
            with contextlib.suppress(psutil.Error):
                is_first = is_alive and visit.process is not None and pid == visit.process.pid
                if is_first or (terminal and _runs(found.process, terminal.name)):
                    writers |= {found.process, *found.process.children(recursive=True)}
        return writers

    end_processes(find)


def terminal_program(acp_command: tuple[str, ...]) -> "TerminalProgram | None":
    if not acp_command:
        return None
    from topicbus_follower.runners.dialects import terminal_program_of  # It imports the slow ACP SDK.

    return terminal_program_of(acp_command)


def _runs(process: psutil.Process, name: str) -> bool:
    """Checks for the program itself, or an interpreter that runs it, as in `node …/codex.js`."""
    first, *rest = process.cmdline() or [""]
    words = [process.name(), first, *[word for word in rest if not word.startswith("-")][:1]]
    if not os.path.basename(first).startswith(("node", "bun", "python", "sh")):
        words = words[:2]  # In `vim claude`, the name is only a file's.
    return name in (os.path.basename(word).partition(".")[0] for word in words)
