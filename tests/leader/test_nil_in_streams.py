"""A journal stores a prompt's bytes as they came, so a nil in them must stay readable."""

from msgspec import Raw, msgpack

from topicbus_protocol.items import Prompt
from topicbus_protocol.messages import Deliveries
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import deliveries


def test_a_prompt_whose_files_are_nil_runs(rig):
    api = rig.workspace("api")
    prompt = Raw(msgpack.encode({"kind": "prompt", "id": "p", "text": "hi", "files": None}))

    deliveries.apply_batch(Tx(api.journal), Deliveries(1, [prompt]))

    assert api.start_turn() == Prompt("p", "hi")
