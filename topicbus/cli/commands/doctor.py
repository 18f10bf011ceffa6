"""`topicbus doctor`"""

from typing import Annotated

import typer
from typer import Option

from topicbus.cli.common import JsonFlag, home, print_text


def doctor(
    agent: Annotated[
        list[str] | None, Option(metavar="NAME", help="Also check this agent, such as claude. Repeatable.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Check the whole set-up, and say how to fix what is wrong."""
    from topicbus.cli.output import terminal
    from topicbus.doctor import run_checks

    findings = []
    for finding in run_checks(home(), agent or ()):
        findings.append(finding)
        if not as_json:
            details = finding.text + (f"\nFix: {finding.fix}" if finding.fix else "")
            heading = f"{'ok' if finding.ok else 'FAIL':<4} {finding.check:<12} "
            print_text(heading + details.replace("\n", "\n" + " " * len(heading)))
    healthy = all(finding.ok for finding in findings)
    if as_json:
        terminal.print_json({"healthy": healthy, "checks": findings})
    raise typer.Exit(0 if healthy else 1)
