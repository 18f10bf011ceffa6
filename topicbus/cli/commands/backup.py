"""`topicbus backup`"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from topicbus.cli.common import home, print_text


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
    print_text(
        f"Wrote {file}, with {plural(count, 'workspace')}. It holds the config, so guard it like the token."
    )
