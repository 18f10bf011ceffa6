"""Ends the processes that a stopped turn leaves behind."""

from topicbus_follower.host import JournalHost
from topicbus_follower.runners.base import KeptAgent
from topicbus_shared.db.database import Database


async def end_stopped_work(db: Database, host: JournalHost, agent: KeptAgent | None, *, obeyed: bool) -> str:
    """Returns a remark for the user, if there is something to say."""
    await host.end_agent()  # Even if the agent obeyed, its tools may still be running.
    return ""
