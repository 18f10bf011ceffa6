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
    root: Annotated[
        list[str] | None,
        Option(metavar="DIR", help="A directory of repositories that the chat may open. It can be repeated."),
    ] = None,
    service: Annotated[
        bool | None,
        Option(help="Install `topicbus up` as a user service, and start it. Default: ask, in a terminal."),
    ] = None,
    wait: Annotated[
        bool | None, Option(help="Wait until you have opened the pairing link. Default: only in a terminal.")
    ] = None,
) -> None:
    """Check a token, write the config and pair the bot with you.

    To pair, you open a link in Telegram. That makes you the bot's owner. In a terminal, this also asks where
    your repositories are, and offers to install the service. Enter leaves either as it is.
    """
    from topicbus.init import run_init

    flags = {"token": token, "owner": owner, "chat": chat, "api_url": api_url, "proxy": proxy}
    run_init(home(), flags, wait=wait, roots=root or (), wants_service=service)
