"""Posts digests. One that has much of the event log to read waits in the store, and is read in steps."""

import asyncio
from collections.abc import Iterator

from topicbus_leader.chat import dashboard_view, digest_view
from topicbus_leader.store import bindings, digests, outbox, records, signals
from topicbus_leader.store.digests import DigestRequest
from topicbus_leader.store.outbox import Button, SendMessage
from topicbus_leader.turns import desk_visits
from topicbus_leader.views.digest import Digest, NeedKind, compose
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import clip
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Reader, Tx

MAX_WAITING = 20

_MAX_BUTTON_ROWS = 6
_STEP_GAP_S = 0.002  # So that other writes seldom share a commit with a step.


def request(tx: Tx, asked: DigestRequest) -> None:
    """Posts a digest, now if it can."""
    digests.begin(tx)
    waiting = digests.count_requests(tx.db)
    if not (waiting or digests.catch_up_some(tx)):
        _post(tx, asked)
    elif waiting < MAX_WAITING:
        digests.add_request(tx, asked)
    elif asked.origin:
        raise Rejected("A digest is being made, and will be here in a moment.")


def post_scheduled(tx: Tx, lane: str, is_late: bool) -> None:
    place = outbox.place_of(lane)
    assert place is not None  # A digest belongs to no workspace.
    request(tx, DigestRequest(place, is_late=is_late))


async def post_when_ready(db: Database) -> None:
    changed = db.signal(signals.DIGEST_REQUESTS)
    while True:
        changed.clear()
        while digests.count_requests(db.read):
            await db.write("status.reply", advance)
            await asyncio.sleep(_STEP_GAP_S)
        await changed.wait()


def advance(tx: Tx) -> None:
    """Reads a step of the log. At its end it posts the first digest that waits."""
    if not digests.catch_up_some(tx) and (asked := digests.pop_request(tx)):
        _post(tx, asked)


def _post(tx: Tx, asked: DigestRequest) -> None:
    place, origin = asked.place, asked.origin
    if not outbox.has_room(tx.db, place):
        return  # The next digest tells it all.
    digest = compose(tx.db, tx.now)
    links = {binding.workspace_id: dashboard_view.topic_link(binding) for binding in bindings.live(tx.db)}
    rows = list(_button_rows(tx.db, digest))[:_MAX_BUTTON_ROWS]
    message = SendMessage(
        digest_view.message(digest, links, is_late=asked.is_late),
        origin,
        tuple(button for row in rows for button in row),
        place=place,
        is_silent=digest.is_empty and origin is None,
    )
    outbox.append(tx, outbox.lane_of(place), message)
    digests.start_again(tx)


def _button_rows(db: Reader, digest: Digest) -> Iterator[list[Button]]:
    """Gives the dashboard's buttons for the needs that a tap can meet."""
    for need in digest.needs:
        name, workspace_id = clip(need.workspace or "", 24), need.workspace_id or ""
        card = f"{dashboard_view.WORKSPACE_CARD_PREFIX}:{workspace_id}"
        if need.kind is NeedKind.HELD:
            yield [Button("📥 Held messages …", dashboard_view.HELD)]
        elif need.kind is NeedKind.REQUEST:
            yield [Button(f"Answer {name} …", card)]
        elif need.kind is NeedKind.PAUSE and (pause := records.workspace(db, workspace_id).pause):
            resume = dashboard_view.admin_button(workspace_id, "resume", beside=True)
            take_back = desk_visits.button(pause.desk_visit, beside=True)
            yield [Button(f"{name} …", card), take_back if pause.desk_visit else resume]
