"""`topicbus init`"""

from typing import Annotated

from typer import Option

from topicbus.cli.common import home


def init(
    token: Annotated[
        str | None,
        Option(metavar="TEXT", help="The bot's token, from @BotFather. Give - to read it from stdin."),
    ] = None,
    owner: Annotated[
        str | None, Option(metavar="ID", help="Your numeric Telegram user id. With it, no pairing is needed.")
    ] = None,
    chat: Annotated[
        str | None,
        Option(metavar="ID", help="The id of a group with Topics on, to use instead of your private chat."),
    ] = None,
    api_url: Annotated[
        str | None, Option(metavar="URL", help="The address of a self-hosted Bot API server.")
    ] = None,
    proxy: Annotated[
        str | None, Option(metavar="URL", help="Reach Telegram through this HTTP or SOCKS5 proxy.")
    ] = None,
    wait: Annotated[
        bool | None, Option(help="Wait until you have opened the pairing link. Default: only in a terminal.")
    ] = None,
) -> None:
    """Check a token, write the config and pair the bot with you.

    To pair, you open a link in Telegram. That makes you the bot's owner.
    """
    from topicbus.init import run_init

    run_init(
        home(), {"token": token, "owner": owner, "chat": chat, "api_url": api_url, "proxy": proxy}, wait=wait
    )
