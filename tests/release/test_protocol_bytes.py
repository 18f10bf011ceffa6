"""Every message, delivery and report that a release can send means the same today."""

import json

import msgspec

from tests.release.support.compare import differences
from topicbus_protocol import codec


def samples(release):
    return [json.loads(line) for line in (release / "protocol.jsonl").read_text().splitlines()]


def test_no_released_kind_is_gone(release):
    gone = {
        each["kind"] for each in samples(release) if each["kind"] not in getattr(codec, each["decoder"]).kinds
    }

    assert gone == set()


def test_released_bytes_decode_and_encode_back_to_the_same_fields(release):
    changed = []
    for sample in samples(release):
        # `sent` leaves the optional fields out, and `hex` then has the release's defaults for them.
        decoded = getattr(codec, sample["decoder"]).decode(bytes.fromhex(sample.get("sent", sample["hex"])))
        released, current = map(msgspec.msgpack.decode, (bytes.fromhex(sample["hex"]), codec.encode(decoded)))
        changed += differences(released, current, path=sample["kind"])

    assert changed == []
