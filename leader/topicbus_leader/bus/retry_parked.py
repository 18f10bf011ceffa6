"""Retrying or dropping parked work, as the operator asks."""

import contextlib
import json
from collections.abc import Iterator
from typing import assert_never

from topicbus_leader.chat import router
from topicbus_leader.model.context import LeaderContext
from topicbus_leader.model.state import TurnRecord
from topicbus_leader.store import bindings, outbox, parked, records
from topicbus_leader.store.parked import ParkedItem, ParkedKind
from topicbus_leader.turns import reports, retry
from topicbus_protocol.messages import ResolveParked
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import plural
from topicbus_shared.db.transaction import Tx, is_store_fault


def resolve_parked(tx: Tx, context: LeaderContext, request: ResolveParked) -> str:
    """Retries or drops the items, oldest first. If one fails, none is changed."""
    parked_ids = sorted(set(request.ids))
    for parked_id in parked_ids:
        item = parked.pop(tx, parked_id)
        if item is None:
            raise Rejected(f"Nothing is parked as {parked_id}. `topicbus parked` lists what is.")
        if request.retry:
            _retry(tx, context, item)
        elif item.kind is ParkedKind.MESSAGE:
            outbox.delete_upload(tx, outbox.decode(item.body))
    return f"{'Retried' if request.retry else 'Dropped'} {plural(len(parked_ids), 'item')}."


def _retry(tx: Tx, context: LeaderContext, item: ParkedItem) -> None:
    workspace_id = item.workspace_id or ""
    match item.kind:
        case ParkedKind.PROMPT:
            turn_id = item.body.decode()
            turn = records.turn(tx.db, turn_id) or TurnRecord(turn_id, workspace_id, item.text, None)
            retry.queue_again(tx, turn, turn.text)
        case ParkedKind.MESSAGE:
            bindings.require(tx.db, workspace_id)
            outbox.append(tx, workspace_id, outbox.decode(item.body))
        case ParkedKind.UPDATE:
            with _refusing_if_it_fails_again(item):
                router.route(tx, context, json.loads(item.body))
        case ParkedKind.REPORT:
            with _refusing_if_it_fails_again(item):
                reports.apply_parked(tx, context.settings, workspace_id, item.body)
        case _:
            assert_never(item.kind)


@contextlib.contextmanager
def _refusing_if_it_fails_again(item: ParkedItem) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_store_fault(error):
            raise
        raise Rejected(
            f"Item {item.id} still cannot be understood, so nothing was retried. Drop it."
        ) from None
