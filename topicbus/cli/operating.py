"""The commands that set topicbus up and keep it well: init, doctor, service, backup and restore."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from topicbus.cli.common import AsJson, group, home, say

service = group("Run `topicbus up` as a systemd or launchd user service.")
Manager = Annotated[str | None, Option(metavar="systemd|launchd", help="By default, this system's.")]


def init(
    token: Annotated[
        str | None, Option(metavar="TEXT", help="The bot's token; - reads it from stdin.")
    ] = None,
    owner: Annotated[
        str | None, Option(metavar="ID", help="Your numeric user id, in place of pairing.")
    ] = None,
    chat: Annotated[str | None, Option(metavar="ID", help="A forum supergroup to make topics in.")] = None,
    api_url: Annotated[str | None, Option(metavar="URL", help="A self-hosted Bot API server.")] = None,
    proxy: Annotated[str | None, Option(metavar="URL", help="An HTTP or SOCKS5 proxy.")] = None,
    wait: Annotated[bool | None, Option(help="Wait for the pairing. By default, only in a terminal.")] = None,
) -> None:
    """Check a token, write the config and pair the bot with you."""
    from topicbus import first_run

    first_run.init(
        home(), {"token": token, "owner": owner, "chat": chat, "api_url": api_url, "proxy": proxy}, wait=wait
    )


def doctor(
    agent: Annotated[
        list[str] | None, Option(metavar="NAME", help="Check this agent too. Repeatable.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check the whole set-up, and say how to fix what is wrong."""
    from topicbus.cli import terminal
    from topicbus.doctor import examine

    findings = []
    for finding in examine(home(), agent or ()):
        findings.append(finding)
        if not as_json:
            fix = finding.fix and f"\n{'':18}Fix: {finding.fix}"
            say(f"{'ok' if finding.ok else 'FAIL':<4} {finding.check:<12} {finding.text}{fix}")
    healthy = all(finding.ok for finding in findings)
    if as_json:
        terminal.print_json({"healthy": healthy, "checks": findings})
    raise typer.Exit(0 if healthy else 1)


@service.command()
def install(
    start: Annotated[bool, Option(help="Also enable and start it.")] = True,
    show: Annotated[bool, Option("--print", help="Only print the file.")] = False,
    manager: Manager = None,
) -> None:
    """Write the service's file, and start it now and at each login."""
    from topicbus import service as services
    from topicbus_shared.config.settings import load_settings

    described = services.describe(home(), manager)
    if show:
        say(described.text.rstrip())
        return
    services.install(home(), described, start=start)
    say(f"Wrote {described.path}{', and started it' * start}.\n{described.advice}")
    if not load_settings(home(), {}).workspaces:
        say(f"It runs only a leader until {home().config_file} lists [[workspaces]].")
    if dropped := services.dropped_variables():
        say(f"It does not get {', '.join(dropped)}. Put settings in the config, and sign agents in.")


@service.command()
def uninstall(manager: Manager = None) -> None:
    """Stop the service and remove its file."""
    from topicbus import service as services

    described = services.describe(home(), manager)
    failure = services.uninstall(described)
    say(f"Removed {described.path}." + (failure and f" It may still be running: {failure}"))


def backup(
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="A new archive, or a directory for it.")
    ] = None,
) -> None:
    """Copy the config and the stores into one archive. They may be in use."""
    import time

    from topicbus.backup import back_up
    from topicbus_shared.base.text import plural

    if file is None or file.is_dir():
        file = (file or Path()) / time.strftime("topicbus-%Y%m%d-%H%M%S.tar.gz")
    count = back_up(home(), file)
    say(f"Wrote {file}, with {plural(count, 'workspace')}. It holds the config, so guard it like the token.")


def restore(file: Annotated[Path, Argument(metavar="FILE", help="An archive from `backup`.")]) -> None:
    """Put a backup into a home that has no stores."""
    from topicbus import backup as backups

    backups.restore(home(), file)
    say(f"Restored into {home().state}. Prompts that were open may have run since: see `topicbus parked`.")
