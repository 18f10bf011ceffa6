"""`topicbus store …`"""

import os
from typing import Annotated

from typer import Argument

from topicbus.cli.common import command_group, home, print_text
from topicbus_shared.base.errors import ConfigError

store = command_group("Move the leader's store between SQLite and PostgreSQL.")


@store.command()
def copy(
    url: Annotated[
        str | None,
        Argument(metavar="[URL]", help="A postgresql:// URL, or sqlite. Default: the `store` setting."),
    ] = None,
) -> None:
    """Move the store to an empty database, or back to this machine.

    Stop the leader on every machine first. The copy is checked, and the old store is kept but never used
    again. Other users can see a command line, so put a URL with a password in `store` and leave it out here.
    """
    from topicbus_leader import api
    from topicbus_shared.config.settings import load_settings, parse_store_url

    settings = load_settings(home(), os.environ)
    if not (url or "").strip() and not settings.store:
        raise ConfigError("Set `store` to the database's URL. To go back: `topicbus store copy sqlite`.")
    target = parse_store_url(url) if url and url.strip() else settings.store
    for line in api.copy_store(home(), settings, target):
        print_text(line)
    if target and not settings.listen:
        print_text("Set `listen`, such as 0.0.0.0:7465, so that other machines can reach this one.")
    print_text("Next, start the leader or `topicbus up`.")
