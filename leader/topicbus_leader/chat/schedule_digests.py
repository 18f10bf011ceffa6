"""What a digest's schedule posts when it is due."""

from topicbus_leader.chat import digest_replies
from topicbus_leader.store import outbox
from topicbus_leader.store.digests import DigestRequest
from topicbus_shared.db.transaction import Tx


def post_digest(tx: Tx, lane: str, is_late: bool) -> None:
    place = outbox.place_of(lane)
    assert place is not None  # A digest belongs to no workspace.
    digest_replies.request(tx, DigestRequest(place, is_late=is_late))
