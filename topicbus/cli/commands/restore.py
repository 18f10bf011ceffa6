"""`topicbus restore`"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from topicbus.cli.common import home, print_text


def restore(
    file: Annotated[Path, Argument(metavar="FILE", help="An archive made by `topicbus backup`.")],
) -> None:
    """Restore an archive made by `topicbus backup`.

    Stop everything first, and move leader.db* and workspaces/ out of the state directory: no stored work is
    overwritten. An existing config is kept.
    """
    from topicbus.backup import restore_backup

    restore_backup(home(), file)
    print_text(
        f"Restored into {home().state}. Prompts that were open may have run since: see `topicbus parked`."
    )
