"""Replacing a workspace's agent session. The request stays on record until the follower reports it done."""

from topicbus_leader.store import followers, outbox, records
from topicbus_leader.turns import desk_visits
from topicbus_protocol import capabilities
from topicbus_protocol.items import ReplaceSession
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import plural
from topicbus_shared.db.transaction import Tx


def request_replacement(tx: Tx, workspace_id: str, replacement_id: str, session: str = "") -> None:
    """Asks for a new session, or to resume the earlier `session`."""
    follower = followers.get(tx.db, workspace_id)
    if not follower.can(capabilities.LIFECYCLE):
        raise Rejected("This follower cannot replace its session.")
    desk_visits.refuse_during_visit(tx.db, workspace_id)
    if follower.replacement_id is not None:
        raise Rejected("That is under way already.")
    followers.begin_replacement(tx, workspace_id, replacement_id, session)
    followers.deliver(tx, workspace_id, ReplaceSession(replacement_id, session))
    if follower.is_away:
        outbox.post(tx, workspace_id, "The session will be replaced when this workspace is back online.")


def finish_replacement(tx: Tx, workspace_id: str, replacement_id: str) -> None:
    """Tells the topic. Reports keep their order, so nothing of the old session can follow this notice."""
    follower = followers.get(tx.db, workspace_id)
    if follower.replacement_id != replacement_id:
        return
    followers.finish_replacement(tx, workspace_id)
    asleep = follower.process is not None and follower.process.asleep
    followers.record_agent_state(tx, workspace_id, asleep=asleep, session=follower.replacement_session)
    text = "🆕 New session. The agent no longer knows the conversation above."
    if follower.replacement_session:
        text = "🔄 The next prompt goes on with the session that you chose."
    workspace = records.workspace(tx.db, workspace_id)
    if workspace.pause:
        text += f" The workspace is still {workspace.pause.describe(tx.now)}."
    elif workspace.waiting:
        text += f" It goes on with {plural(workspace.waiting, 'waiting prompt')}."
    outbox.post(tx, workspace_id, text)
