"""Replacing a workspace's agent session: a stored intent, which the follower's report ends."""

from topicbus_leader.store import followers, outbox, records
from topicbus_protocol import capabilities
from topicbus_protocol.items import ReplaceSession
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import plural
from topicbus_shared.db.transaction import Tx


def request(tx: Tx, workspace_id: str, intent_id: str, session: str = "") -> None:
    """With a `session`, that earlier one is resumed."""
    link = followers.get(tx.db, workspace_id)
    if not link.can(capabilities.LIFECYCLE):
        raise Rejected("This follower cannot replace its session.")
    if link.renewal is not None:
        raise Rejected("That is under way already.")
    followers.set_renewal(tx, workspace_id, intent_id, session)
    followers.deliver(tx, workspace_id, ReplaceSession(intent_id, session))
    if link.is_away:
        outbox.post(tx, workspace_id, "The session will be replaced when this workspace is back online.")


def renewed(tx: Tx, workspace_id: str, intent_id: str) -> None:
    """The old session's last report came before this one, so nothing of it can follow the notice."""
    link = followers.get(tx.db, workspace_id)
    if link.renewal != intent_id:
        return
    followers.set_renewal(tx, workspace_id, None)
    text = "🆕 New session. The agent no longer knows the conversation above."
    if link.renewal_session:
        text = "🔄 The next prompt goes on with the session that you chose."
    if waiting := records.workspace(tx.db, workspace_id).waiting:
        text += f" It goes on with {plural(waiting, 'waiting prompt')}."
    outbox.post(tx, workspace_id, text)
