"""The operator's word on parked work: try it again, or drop it."""

import json

from topicbus_leader.chat.router import Router
from topicbus_leader.model.state import TurnRecord
from topicbus_leader.store import bindings, outbox, parked, records
from topicbus_leader.store.parked import ParkedItem, ParkedKind
from topicbus_leader.turns import queue, reports
from topicbus_protocol.messages import ResolveParked
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import plural
from topicbus_shared.db.transaction import Tx


def unpark(tx: Tx, request: ResolveParked, router: Router) -> str:
    """Does all of them, oldest first, or none."""
    ids = sorted(set(request.ids))
    for parked_id in ids:
        item = parked.take(tx, parked_id)
        if item is None:
            raise Rejected(f"Nothing is parked as {parked_id}. `topicbus parked` lists what is.")
        if request.retry:
            _retry(tx, item, router)
        elif item.kind == ParkedKind.MESSAGE:
            outbox.drop_bytes(tx, outbox.decode(item.body))
    return f"{'Retried' if request.retry else 'Dropped'} {plural(len(ids), 'item')}."


def _retry(tx: Tx, item: ParkedItem, router: Router) -> None:
    workspace_id = item.workspace_id or ""
    match ParkedKind(item.kind):
        case ParkedKind.PROMPT:
            turn_id = item.body.decode()
            turn = records.turn(tx.db, turn_id) or TurnRecord(turn_id, workspace_id, item.text, None)
            queue.enqueue(tx, queue.again(turn, turn.text))
        case ParkedKind.MESSAGE:
            bindings.require(tx.db, workspace_id)
            outbox.append(tx, workspace_id, outbox.decode(item.body))
        case ParkedKind.UPDATE | ParkedKind.REPORT:
            newest = parked.newest_id(tx.db)
            if item.kind == ParkedKind.UPDATE:
                router.route(tx, json.loads(item.body))
            else:
                reports.take_again(tx, router.settings, workspace_id, item.body)
            if parked.newest_id(tx.db) != newest:
                raise Rejected(f"Item {item.id} still cannot be understood, so nothing was retried. Drop it.")
