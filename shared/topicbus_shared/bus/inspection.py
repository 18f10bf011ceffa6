"""Asking the local leader how it is, on a blocking socket, so that `status` need not import asyncio."""

import zmq

from topicbus_protocol import codec, handshake
from topicbus_protocol.errors import ProtocolError, RefusalReason
from topicbus_protocol.messages import Inspect, Inspection, Pong, Refused
from topicbus_shared.base.errors import Unreachable, from_refusal
from topicbus_shared.bus.keys import read_key
from topicbus_shared.config.home import Home

_TIMEOUT_MS = 2000


def inspect_leader(home: Home) -> Inspection:
    """Asks the leader for its standbys and problems.

    The message of an `Unreachable` is written to follow a sentence that names the leader.
    """
    if (key := read_key(home.bus_key)) is None or not home.socket.exists():
        raise Unreachable("Its socket or its key is missing; a healthy one would make them again.")
    socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
    with socket:
        for option, value in (
            (zmq.LINGER, 0),
            (zmq.RECONNECT_IVL, -1),
            (zmq.RCVTIMEO, _TIMEOUT_MS),
            (zmq.SNDTIMEO, _TIMEOUT_MS),
        ):
            socket.setsockopt(option, value)
        socket.connect(f"ipc://{home.socket}")
        try:
            socket.send_multipart(hello := handshake.hello(key))
            channel = handshake.finish(key, hello, socket.recv_multipart())
            socket.send_multipart(channel.seal(codec.encode(Inspect())))
            while True:
                handshake.raise_if_refusal(frames := socket.recv_multipart())
                if isinstance(reply := codec.MESSAGES.decode(channel.open(frames)[1]), Inspection):
                    return reply
                if isinstance(reply, Refused):
                    raise ProtocolError(reply.reason, reply.detail)
                if not isinstance(reply, Pong):
                    raise ProtocolError(
                        RefusalReason.INCOMPATIBLE, f"it answered with {codec.kind_of(reply)}"
                    )
        except zmq.Again:
            raise Unreachable("It may be frozen; a standby or a follower would replace it.") from None
        except ProtocolError as error:
            raise from_refusal(error) from None
