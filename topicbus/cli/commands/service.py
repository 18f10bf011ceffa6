"""`topicbus service`"""

from typing import Annotated

from typer import Option

from topicbus.cli.common import command_group, home, print_text

service = command_group("Run `topicbus up` as a systemd or launchd user service.")


ManagerOption = Annotated[
    str | None,
    Option(
        metavar="systemd|launchd", help="The service manager. Default: launchd on macOS, systemd elsewhere."
    ),
]


@service.command()
def install(
    start: Annotated[bool, Option(help="Enable and start the service, after writing its file.")] = True,
    print_only: Annotated[
        bool, Option("--print", help="Print the service's file, and install nothing.")
    ] = False,
    manager: ManagerOption = None,
    copy: Annotated[
        list[str] | None,
        Option(
            metavar="NAME", help="Give the service this variable of your shell, in service.env. Repeatable."
        ),
    ] = None,
) -> None:
    """Install the service, to start now and at each login."""
    from topicbus import service as services

    definition = services.define(home(), manager)
    if print_only:
        print_text(definition.text.rstrip())
        return
    services.install(home(), definition, start=start, copy=copy or ())
    print_text(definition.describe_install(started=start))
    for paragraph in services.describe_gaps(home(), definition):
        print_text(f"\n{paragraph}")


@service.command()
def uninstall(manager: ManagerOption = None) -> None:
    """Stop the service and remove its file."""
    from topicbus import service as services

    definition = services.define(home(), manager)
    try:
        services.uninstall(definition)
    except services.ManagerError as error:
        print_text(f"Removed {definition.path}. It may still be running: {error}")
    else:
        print_text(f"Removed {definition.path}.")
