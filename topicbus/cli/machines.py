"""`topicbus invite` and `topicbus machine …`"""

from typing import Annotated

from typer import Argument, Option

from topicbus.cli.common import AsJson, ask, group, home, say, tell
from topicbus_shared.base.errors import ConfigError

machine = group("List or revoke the other machines that serve workspaces.")


def invite(
    name: Annotated[
        str, Option(metavar="TEXT", help="What to call the machine. By default, its host name.")
    ] = "",
    address: Annotated[str, Option(metavar="HOST[:PORT]", help="Where it reaches this one.")] = "",
    as_json: AsJson = False,
) -> None:
    """Make a one-time code with which another machine can join."""
    import os
    import socket

    from topicbus.cli import terminal
    from topicbus_protocol.handshake import KEY_BYTES, public_key
    from topicbus_protocol.messages import Invite, Invited
    from topicbus_shared.bus.remote import Route, to_code
    from topicbus_shared.bus.requests import sendable_name
    from topicbus_shared.config.values import is_address

    if address and not (is_address(address) or is_address(f"{address}:1")):
        raise ConfigError("--address takes a host, or a host and a port, like desk.example.net:7465.")
    secret = os.urandom(KEY_BYTES)
    invited = ask(Invite(public_key(secret), sendable_name(name)), Invited)
    host, _, port = invited.listen.rpartition(":")
    if not is_address(address):
        address = f"{address or (socket.gethostname() if host in ('0.0.0.0', '[::]') else host)}:{port}"
    code = to_code(Route(address, invited.leader_key, secret))
    if as_json:
        terminal.print_json({"code": code, "address": address})
        return
    say(f"On the other machine, within 15 minutes:\n\n  topicbus follow --join {code} --agent claude\n")
    say(f"It connects to {address}; --address names another. Whoever has the code can use it, once.")


@machine.command("list")
def list_machines(as_json: AsJson = False) -> None:
    """List the machines' keys and the open invitations."""
    from topicbus.cli import output, terminal
    from topicbus_leader import api

    found = api.list_machines(home())
    terminal.print_json(found) if as_json else output.print_machines(found)


@machine.command()
def revoke(name: Annotated[str, Argument(metavar="MACHINE", help="Its name or its key.")]) -> None:
    """Cut a machine off at once, or withdraw an invitation."""
    from topicbus_protocol.messages import Revoke
    from topicbus_shared.bus.requests import sendable_name

    tell(Revoke(sendable_name(name)))


@machine.command()
def gone(name: Annotated[str, Argument(metavar="NAME", help="A machine, or one workspace.")]) -> None:
    """Declare gone a follower whose death the leader cannot see.

    The prompts that they may have run are parked. The others can be moved, and the topics cleaned up.
    """
    from topicbus_protocol.messages import DeclareGone
    from topicbus_shared.bus.requests import sendable_name

    tell(DeclareGone(sendable_name(name)))
