"""`topicbus machine …`"""

from typing import Annotated

from typer import Argument

from topicbus.cli.common import JsonFlag, command_group, home, send_and_print

machine = command_group("List or revoke the other machines that serve workspaces.")


@machine.command("list")
def list_machines(as_json: JsonFlag = False) -> None:
    """List the hosts, the joined machines and the invitations."""
    from topicbus.cli.output import results, terminal
    from topicbus_leader import api

    machines = api.list_machines(home())
    terminal.print_json(machines) if as_json else results.print_machines(machines)


@machine.command()
def revoke(name: Annotated[str, Argument(metavar="MACHINE", help="The machine's name or key.")]) -> None:
    """Withdraw a machine's access or invitation, or remove a host."""
    from topicbus_protocol.messages import Revoke
    from topicbus_shared.bus.requests import sendable_name

    send_and_print(Revoke(sendable_name(name)))


@machine.command()
def gone(
    name: Annotated[str, Argument(metavar="NAME", help="A machine's name, or one workspace's.")],
) -> None:
    """Declare that an offline follower will not come back.

    The leader cannot see a process die on another machine or in a container, so it keeps waiting for it. This
    parks the prompts that the follower may have run. You can then move the other prompts and clean up the
    topic.
    """
    from topicbus_protocol.messages import DeclareGone
    from topicbus_shared.bus.requests import sendable_name

    send_and_print(DeclareGone(sendable_name(name)))
