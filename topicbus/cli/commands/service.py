"""`topicbus service`"""

from typing import Annotated

from typer import Option

from topicbus.cli.common import command_group, home, print_text

service = command_group("Run `topicbus up` as a systemd or launchd user service.")


ManagerOption = Annotated[str | None, Option(metavar="systemd|launchd", help="By default, this system's.")]


@service.command()
def install(
    start: Annotated[bool, Option(help="Also enable and start it.")] = True,
    show: Annotated[bool, Option("--print", help="Only print the file.")] = False,
    manager: ManagerOption = None,
) -> None:
    """Write the service's file, and start it now and at each login."""
    from topicbus import service as services
    from topicbus_shared.config.settings import load_settings

    described = services.define(home(), manager)
    if show:
        print_text(described.text.rstrip())
        return
    services.install(home(), described, start=start)
    print_text(f"Wrote {described.path}{', and started it' * start}.\n{described.advice}")
    if not load_settings(home(), {}).workspaces:
        print_text(f"It runs only a leader until {home().config_file} lists [[workspaces]].")
    if dropped := services.dropped_variables():
        print_text(f"It does not get {', '.join(dropped)}. Put settings in the config, and sign agents in.")


@service.command()
def uninstall(manager: ManagerOption = None) -> None:
    """Stop the service and remove its file."""
    from topicbus import service as services

    described = services.define(home(), manager)
    failure = services.uninstall(described)
    print_text(f"Removed {described.path}." + (failure and f" It may still be running: {failure}"))
