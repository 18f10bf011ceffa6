"""`topicbus init`"""

from typing import Annotated

from typer import Option

from topicbus.cli.common import home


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
    from topicbus.init import run_init

    run_init(
        home(), {"token": token, "owner": owner, "chat": chat, "api_url": api_url, "proxy": proxy}, wait=wait
    )
