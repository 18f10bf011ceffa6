"""`topicbus machine …`"""

from typing import Annotated

from typer import Argument

from topicbus.cli.common import JsonFlag, command_group, home, send_and_print

machine = command_group("List or revoke the other machines that serve workspaces.")


@machine.command("list")
def list_machines(as_json: JsonFlag = False) -> None:
    """List the machines' keys and the open invitations."""
    from topicbus.cli.output import results, terminal
    from topicbus_leader import api

    found = api.list_machines(home())
    terminal.print_json(found) if as_json else results.print_machines(found)


@machine.command()
def revoke(name: Annotated[str, Argument(metavar="MACHINE", help="Its name or its key.")]) -> None:
    """Cut a machine off at once, or withdraw an invitation."""
    from topicbus_protocol.messages import Revoke
    from topicbus_shared.bus.requests import sendable_name

    send_and_print(Revoke(sendable_name(name)))


@machine.command()
def gone(name: Annotated[str, Argument(metavar="NAME", help="A machine, or one workspace.")]) -> None:
    """Declare gone a follower whose death the leader cannot see.

    The prompts that they may have run are parked. The others can be moved, and the topics cleaned up.
    """
    from topicbus_protocol.messages import DeclareGone
    from topicbus_shared.bus.requests import sendable_name

    send_and_print(DeclareGone(sendable_name(name)))
