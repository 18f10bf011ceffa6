"""`topicbus invite`"""

from typing import Annotated

from typer import Option

from topicbus.cli.common import JsonFlag, print_text, send_request
from topicbus_shared.base.errors import ConfigError


def invite(
    name: Annotated[
        str, Option(metavar="TEXT", help="A name for the other machine. Default: its host name.")
    ] = "",
    address: Annotated[
        str,
        Option(
            metavar="HOST[:PORT]",
            help="The address at which the other machine reaches the leader. Default: from `listen`.",
        ),
    ] = "",
    as_json: JsonFlag = False,
) -> None:
    """Make a one-time code that lets another machine join.

    Use the code there with `topicbus follow --join`. The leader's `listen` must be set.
    """
    import os
    import socket

    from topicbus.cli.output import terminal
    from topicbus_protocol.handshake import KEY_BYTES, public_key
    from topicbus_protocol.messages import Invite, Invited
    from topicbus_shared.bus.remote import Route, encode_invitation
    from topicbus_shared.bus.requests import sendable_name
    from topicbus_shared.config.values import is_address

    if address and not (is_address(address) or is_address(f"{address}:1")):
        raise ConfigError("--address takes a host, or a host and a port, like desk.example.net:7465.")
    secret = os.urandom(KEY_BYTES)
    invited = send_request(Invite(public_key(secret), sendable_name(name)), Invited)
    host, _, port = invited.listen.rpartition(":")
    others: list[str] = []
    if invited.addresses and not address:
        address, *others = invited.addresses
    elif not is_address(address):
        address = f"{address or (socket.gethostname() if host in ('0.0.0.0', '[::]') else host)}:{port}"
    code = encode_invitation(Route(address, invited.leader_key, secret, tuple(others)))
    if as_json:
        terminal.print_json({"code": code, "address": address})
        return
    print_text(
        f"On the other machine, within 15 minutes:\n\n  topicbus follow --join {code} --agent claude\n"
    )
    where = "whichever machine leads" if others else address
    print_text(f"It connects to {where}; use --address to change that. Anyone with the code can use it once.")
