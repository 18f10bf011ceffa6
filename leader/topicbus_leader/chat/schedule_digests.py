"""What a digest's schedule posts when it is due."""

from topicbus_leader.store import outbox
from topicbus_shared.db.transaction import Tx


def post_digest(tx: Tx, lane: str, is_late: bool) -> None:
    outbox.post(tx, lane, f"A digest is due{', and late' * is_late}.")
