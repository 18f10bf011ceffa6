"""`topicbus doctor`"""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from topicbus.cli.common import JsonFlag, home, print_text
from topicbus_shared.base.errors import ConfigError

if TYPE_CHECKING:
    from topicbus.doctor.findings import Finding


def doctor(
    agent: Annotated[
        list[str] | None, Option(metavar="NAME", help="Also check this agent, such as claude. Repeatable.")
    ] = None,
    as_json: JsonFlag = False,
    live: Annotated[
        bool,
        Option(
            "--live",
            help="Instead, try Telegram's undocumented ways in a scratch topic. The report is safe to share.",
        ),
    ] = False,
) -> None:
    """Check the whole set-up, and say how to fix what is wrong."""
    from topicbus.cli.output import terminal
    from topicbus.doctor import run_checks

    if live and agent:
        raise ConfigError("--live checks only Telegram. Run `topicbus doctor --agent NAME` without it.")
    findings = []

    def report(finding: "Finding") -> None:
        findings.append(finding)
        if not as_json:
            details = finding.text + (f"\nFix: {finding.fix}" if finding.fix else "")
            heading = f"{'ok' if finding.ok else 'FAIL':<4} {finding.check:<12} "
            print_text(heading + details.replace("\n", "\n" + " " * len(heading)))

    if live:
        _run_live(report)
    else:
        for finding in run_checks(home(), agent or ()):
            report(finding)
    healthy = all(finding.ok for finding in findings)
    if as_json:
        terminal.print_json({"healthy": healthy, "checks": findings})
    raise typer.Exit(0 if healthy else 1)


def _run_live(report: Callable[["Finding"], None]) -> None:
    import asyncio

    from topicbus.bot_settings import as_leader_has
    from topicbus.cli.output import terminal
    from topicbus.doctor.live import run_live_checks
    from topicbus_shared.config.settings import load_settings
    from topicbus_shared.process.supervision import stop_on_signals

    async def run() -> None:
        settings = as_leader_has(home(), load_settings(home(), os.environ))
        await run_live_checks(home(), settings, stop_on_signals(), report, terminal.print_note)

    asyncio.run(run())
