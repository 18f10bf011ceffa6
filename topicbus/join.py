"""`topicbus follow --join`: enrols this machine with a leader on another machine."""

import socket

from msgspec.structs import replace

from topicbus_protocol.handshake import public_key
from topicbus_protocol.messages import Done, Enrol
from topicbus_shared.base.errors import ConfigError, Rejected, UnknownMachineKey
from topicbus_shared.bus.connection import connect
from topicbus_shared.bus.keys import read_key, write_key
from topicbus_shared.bus.remote import Remote, Route, decode_invitation, read_remote, write_remote
from topicbus_shared.config.home import Home, make_private


async def join(home: Home, code: str) -> None:
    """Registers this machine's key with the leader, and saves the leader's address. It is safe to repeat."""
    invitation = decode_invitation(code)
    if home.store.exists() or home.host_file.exists():
        raise ConfigError(
            "This home has a leader of its own. Join from another profile: topicbus --profile NAME follow …"
        )
    if (known := read_remote(home)) and known.leader_key != invitation.leader_key:
        raise ConfigError(
            f"This home has joined the leader at {known.address}. Use --profile, or delete {home.remote}."
        )
    make_private(home.state)
    # The key is saved before it is sent, so this also detects an enrolment whose reply was lost.
    if not await _is_enrolled(home, invitation):
        try:
            async with connect(home, route=invitation) as connection:
                request = Enrol(public_key(write_key(home.curve_key)), socket.gethostname().partition(".")[0])
                await connection.request(request, Done)
        except UnknownMachineKey:
            raise Rejected(
                "This invitation has been used or has expired. Make another with `topicbus invite`."
            ) from None
    write_remote(home, Remote(invitation.address, invitation.leader_key, invitation.others))


async def _is_enrolled(home: Home, invitation: Route) -> bool:
    if (secret := read_key(home.curve_key)) is None:
        return False
    try:
        async with connect(home, route=replace(invitation, secret=secret)):
            return True
    except UnknownMachineKey:
        return False
