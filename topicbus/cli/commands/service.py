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
) -> None:
    """Install the service, to start now and at each login."""
    from topicbus import service as services
    from topicbus_shared.config.settings import load_settings

    definition = services.define(home(), manager)
    if print_only:
        print_text(definition.text.rstrip())
        return
    services.install(home(), definition, start=start)
    print_text(f"Wrote {definition.path}{', and started it' * start}.\n{definition.advice}")
    if not load_settings(home(), {}).workspaces:
        print_text(f"It runs only a leader until {home().config_file} lists [[workspaces]].")
    if dropped := services.dropped_variables():
        print_text(
            f"The service will not have this shell's {', '.join(dropped)}. "
            "Put settings in the config, and sign agents in with their own commands."
        )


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
