"""Envelopes and the handshake, under arbitrary input."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from topicbus_protocol import handshake
from topicbus_protocol.envelope import MAX_BODY_BYTES, sign
from topicbus_protocol.errors import ProtocolError

KEY = bytes(range(32))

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


@given(frame_lists)
def test_arbitrary_frames_are_refused_everywhere_and_change_nothing(frames):
    client, leader = connected()
    assert refusal(leader.open, frames) in ("malformed", "bad-signature")
    assert refusal(handshake.accept, KEY, frames, 1) in ("malformed", "wrong-key")
    assert refusal(handshake.finish, KEY, handshake.hello(KEY), frames) in ("malformed", "wrong-key")
    assert leader.open(client.seal(b"next")) == ((3, 0, 1), b"next")


@given(st.binary(min_size=1), st.integers(0, 3), st.integers(0), st.integers(0, 7))
def test_one_flipped_bit_anywhere_is_refused(body, frame, position, bit):
    client, leader = connected()
    frames = client.seal(body)
    altered = bytearray(frames[frame])
    altered[position % len(altered)] ^= 1 << bit

    reason = refusal(leader.open, [*frames[:frame], bytes(altered), *frames[frame + 1 :]])
    assert reason == ("malformed" if frame == 0 else "bad-signature")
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
