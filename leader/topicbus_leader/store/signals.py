"""The leader's signals. A write raises one with `tx.wake`, and its waiters wake once that write is on disk.

A signal carries no data: the task that it wakes reads the store.
"""

RECORDS = "records"  # A workspace, turn or approval changed, or a follower came or went.
BINDINGS = "bindings"  # A binding, orphan topic, fence or cleanup review changed.
NEW_FENCE = "new fence"
OUTBOX = "outbox"  # There is a new message to send.
USER_ACTIVITY = "user activity"  # A user wrote, and may have fixed whatever made Telegram refuse a send.
MESSAGE_PARTS = "message parts"  # A prompt is waiting for its next part.
HANDOFF_FINISHED = "handoff finished"
PAUSES = "pauses"  # A workspace was paused.
STATUS_REQUESTS = "status requests"  # A /status waits for its follower, or has got its facts.
DIGEST_REQUESTS = "digest requests"  # A digest waits to be posted.
ASSIGNMENTS = "assignments"  # An assignment changed, or a follower came or went.
OPENINGS = "openings"  # A request to open a workspace was made, or has ended.
RACES = "races"  # A race began, or its record changed.
SCHEDULES = "schedules"  # A schedule was added, or its next time changed.
SUPERVISORS = "supervisors"  # A supervisor came or went.
HOST_REMOVED = "host removed"
PAIRING = "pairing"  # A pairing code was used up.
CHAT_UPGRADE = "chat upgrade"  # The bot's group has become a supergroup.
WORKSPACE = "workspace"  # The kind of the signals that `workspace` names.


def workspace(workspace_id: str) -> tuple[str, str]:
    """Names the signal that this workspace's record, turns, approvals, binding or presence changed."""
    return (WORKSPACE, workspace_id)


def lane(name: str) -> tuple[str, str]:
    """Names the signal that this lane of the outbox has a new row."""
    return ("lane", name)


def deliveries(workspace_id: str) -> tuple[str, str]:
    """Names the signal that this workspace has a new delivery."""
    return ("deliveries", workspace_id)
