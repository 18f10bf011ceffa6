"""The codec, envelopes and handshake, under arbitrary input."""

import contextlib

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from topicbus_protocol import codec, handshake, items, messages
from topicbus_protocol.envelope import MAX_BODY_BYTES, sign
from topicbus_protocol.errors import ProtocolError

KEY = bytes(range(32))

ids = st.text("abcXYZ019_-", min_size=1, max_size=40)
counts = st.integers(0, 2**63 - 1)
prompts = st.builds(items.Prompt, ids, st.text())
options = st.lists(st.builds(items.Option, st.text(), st.text(), st.text()), min_size=1, max_size=4).map(
    tuple
)
deliveries = prompts | st.builds(items.ApprovalAnswer, ids, st.text()) | st.builds(items.ReleasePrompts, ids)
reports = st.one_of(
    st.builds(items.Started, ids),
    st.builds(items.ApprovalAsked, ids, ids, st.text(), options, st.text()),
    st.builds(items.Notice, st.text()),
    st.builds(items.Ended, ids, st.sampled_from(items.TurnOutcome), st.text(), st.text()),
    st.builds(
        items.PromptsReleased, st.none() | ids, st.lists(prompts, max_size=3).map(tuple), st.booleans()
    ),
    st.builds(items.DeliveryUnreadable, counts, st.text()),
)
raws = st.lists((deliveries | reports).map(codec.encode).map(msgspec.Raw), min_size=1, max_size=4)
births = st.builds(
    items.BirthIdentity, st.text(), st.text(), st.text(), st.integers(1, 2**22), st.floats(0, 1e9)
)
positions = st.builds(messages.JournalPosition, ids, st.text(), counts, counts, counts)
any_message = st.one_of(
    st.builds(
        messages.Register, st.text(), st.frozensets(st.text()), st.text(), ids, st.text(), births, positions
    ),
    st.builds(messages.Deliveries, counts, raws),
    st.builds(messages.Reports, counts, raws),
    st.builds(messages.Ack, counts),
    st.builds(messages.Refused, st.text(), st.text()),
    st.builds(messages.HandOff, ids, st.text(), st.text()),
    st.builds(messages.Ping),
)
plain_values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text() | st.binary(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)
frame_lists = st.lists(
    st.binary() | st.sampled_from([b"envelope", b"hello", b"challenge", bytes(24)]), max_size=6
)


def connected():
    hello = handshake.hello(KEY)
    challenge, leader = handshake.accept(KEY, hello, epoch=3)
    return handshake.finish(KEY, hello, challenge), leader


def refusal(action, *arguments):
    with pytest.raises(ProtocolError) as caught:
        action(*arguments)
    return caught.value.reason


@given(any_message, deliveries, reports)
def test_everything_survives_the_codec(message, delivery, report):
    assert codec.MESSAGES.decode(codec.encode(message)) == message
    assert codec.DELIVERIES.decode(codec.encode(delivery)) == delivery
    assert codec.REPORTS.decode(codec.encode(report)) == report


@given(reports, plain_values)
def test_unknown_fields_are_ignored(report, value):
    extended = msgspec.msgpack.decode(codec.encode(report)) | {"from_the_future": value}
    assert codec.REPORTS.decode(msgspec.msgpack.encode(extended)) == report


@given(any_message, st.binary(), st.data())
def test_arbitrary_and_mangled_bytes_decode_or_are_refused(message, noise, data):
    body = codec.encode(message)
    at = data.draw(st.integers(0, len(body)))
    fields = msgspec.msgpack.decode(body)
    retyped = fields | {data.draw(st.sampled_from(sorted(fields))): data.draw(plain_values)}
    for candidate in (noise, body[:at] + noise + body[at + 1 :], body[:at], msgspec.msgpack.encode(retyped)):
        with contextlib.suppress(ProtocolError):
            assert isinstance(codec.MESSAGES.decode(candidate), messages.BaseMessage)


def test_deep_nesting_and_unknown_kinds_are_refused():
    deep = b"\x82\xa4kind\xa4ping\xa1x" + b"\x91" * 200_000 + b"\xc0"
    assert refusal(codec.MESSAGES.decode, deep) == "malformed"
    assert refusal(codec.MESSAGES.decode, msgspec.msgpack.encode({"kind": "dance"})) == "unknown-kind"


@given(frame_lists)
def test_arbitrary_frames_are_refused_everywhere_and_change_nothing(frames):
    client, leader = connected()
    refusal(leader.open, frames)
    refusal(handshake.accept, KEY, frames, 1)
    refusal(handshake.finish, KEY, handshake.hello(KEY), frames)
    assert leader.open(client.seal(b"next")) == ((3, 0, 1), b"next")


@given(st.binary(min_size=1), st.integers(0, 3), st.integers(0), st.integers(0, 7))
def test_one_flipped_bit_anywhere_is_refused(body, frame, position, bit):
    client, leader = connected()
    frames = client.seal(body)
    altered = bytearray(frames[frame])
    altered[position % len(altered)] ^= 1 << bit

    assert refusal(leader.open, [*frames[:frame], bytes(altered), *frames[frame + 1 :]])
    assert leader.open(frames)[1] == body


def test_an_envelope_counts_once_in_one_direction_on_one_connection():
    client, leader = connected()
    first, second = client.seal(b"1"), client.seal(b"2")

    assert refusal(client.open, first) == refusal(connected()[1].open, first) == "bad-signature"
    leader.open(second)
    assert refusal(leader.open, second) == refusal(leader.open, first) == "replayed"
    assert refusal(client.seal, bytes(MAX_BODY_BYTES + 1)) == "oversized"
    assert sign(KEY, [b"ab", b"c"]) != sign(KEY, [b"a", b"bc"])


def test_a_recorded_handshake_opens_nothing():
    hello = handshake.hello(KEY)
    challenge, _ = handshake.accept(KEY, hello, 1)
    recorded = handshake.finish(KEY, hello, challenge).seal(b"x")

    assert refusal(handshake.accept(KEY, hello, 1)[1].open, recorded) == "bad-signature"
    assert refusal(handshake.finish, KEY, handshake.hello(KEY), challenge) == "wrong-key"
