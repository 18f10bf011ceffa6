"""`topicbus restore`"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from topicbus.cli.common import home, print_text


def restore(file: Annotated[Path, Argument(metavar="FILE", help="An archive from `backup`.")]) -> None:
    """Put a backup into a home that has no stores."""
    from topicbus import backup as backups

    backups.restore(home(), file)
    print_text(
        f"Restored into {home().state}. Prompts that were open may have run since: see `topicbus parked`."
    )
