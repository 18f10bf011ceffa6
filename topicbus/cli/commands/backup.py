"""`topicbus backup`"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from topicbus.cli.common import home, print_text


def backup(
    file: Annotated[
        Path | None,
        Argument(
            metavar="[FILE]",
            help="The archive to create, or a directory for it. Default: the current directory.",
        ),
    ] = None,
) -> None:
    """Save the config and all stored work in one archive.

    This is safe while topicbus runs. The archive holds the bot's token, so keep it private.
    """
    import time

    from topicbus.backup import back_up
    from topicbus_shared.base.text import plural

    if file is None or file.is_dir():
        file = (file or Path()) / time.strftime("topicbus-%Y%m%d-%H%M%S.tar.gz")
    workspace_count = back_up(home(), file)
    contents = plural(workspace_count, "workspace")
    print_text(f"Wrote {file}, with {contents}. It may hold secrets, so guard it like the token.")
