"""`topicbus init`: from a token to a paired bot."""

import asyncio
import contextlib
import getpass
import os
import signal
import sys
import time
from collections.abc import Mapping

import segno

from topicbus.cli.common import print_text
from topicbus_follower.launch import TOPICBUS_COMMAND, Launch, last_log_line
from topicbus_leader.api import BotClient, CallOk, CallRefused, ErrorKind, explain
from topicbus_shared.base.errors import ConfigError, TopicbusError
from topicbus_shared.bus.remote import require_local
from topicbus_shared.config import pairing
from topicbus_shared.config.file import write_settings
from topicbus_shared.config.home import Home, make_private
from topicbus_shared.config.settings import AGENTS, TOKEN_VARIABLES, Settings, load_settings, proxy_for
from topicbus_shared.process.leader_record import current_leader

_TOKEN_ATTEMPTS = 3
_CONFIRMATION_S = 1.5  # For the leader to tell the new owner so.
_TOPICS_OFF = (
    "Topics are off, so all workspaces would share one conversation. To give each its own, open\n"
    "@BotFather, choose this bot and switch on Threaded Mode in its settings. Or use a group that has\n"
    "Topics, with the bot as an admin."
)


def run_init(home: Home, flags: Mapping[str, str | None], *, wait: bool | None) -> None:
    require_local(home)
    settings, username, has_topics = _find_bot(home, flags)
    # What came from variables is written too, or the next step would work only in this shell.
    values: dict[str, str | int | None] = {
        "token": settings.token,
        "owner": settings.owner,
        "chat": settings.chat,
        "proxy": proxy_for(settings, os.environ),
    }
    if flags["api_url"] or settings.api_url != Settings().api_url:
        values["api_url"] = settings.api_url
    try:
        write_settings(home, {key: value for key, value in values.items() if value})
        make_private(home.state)
        print_text(f"The token works: this is @{username}. Wrote {home.config_file}")
        if values["proxy"] and not settings.proxy:
            print_text("It keeps this shell's proxy. Remove `proxy` from it where you need none.")
        if leader := current_leader(home):
            print_text(f"A leader is running (pid {leader.birth.pid}). If a setting has changed, restart it.")
        print_text("Topics are on (Threaded Mode, at @BotFather)." if has_topics else _TOPICS_OFF)
        if settings.owner is None:
            _pair(home, username, wait=sys.stdout.isatty() if wait is None else wait)
    except OSError as error:
        raise TopicbusError(f"Cannot write {error.filename}: {error.strerror}.") from None
    profile = f" --profile {name}" if (name := os.environ.get("TOPICBUS_PROFILE")) else ""
    print_text(
        f"\nNext, in a repository:\n\n  topicbus{profile} follow --agent {AGENTS[0]}"
        f"   # or {', '.join(AGENTS[1:])}"
    )


def _find_bot(home: Home, flags: Mapping[str, str | None]) -> tuple[Settings, str, bool]:
    if flags["token"] == "-":
        flags = {**flags, "token": sys.stdin.readline()}
    settings = load_settings(home, os.environ, flags)
    if settings.token:
        try:
            return settings, *asyncio.run(_check_token(settings))
        except ConfigError:
            if flags["token"] or any(os.environ.get(name) for name in TOKEN_VARIABLES):
                raise
            print_text(f"Telegram no longer knows the token in {home.config_file}.")
    print_text("Make a bot at https://t.me/BotFather with /newbot, and paste its token. It is not shown.")
    for tries_left in reversed(range(_TOKEN_ATTEMPTS)):
        try:
            token = getpass.getpass("Token: ") if sys.stdin.isatty() else sys.stdin.readline()
            if not token.strip():
                raise EOFError
            settings = load_settings(home, os.environ, {**flags, "token": token})
            return settings, *asyncio.run(_check_token(settings))
        except EOFError:
            break
        except ConfigError as error:
            if not tries_left or not sys.stdin.isatty():
                raise ConfigError(str(error).replace("--token", "That")) from None
            print_text(str(error).replace("--token", "That"))
    raise ConfigError("No token was given. Run `topicbus init` in a terminal, or pass --token.")


async def _check_token(settings: Settings) -> tuple[str, bool]:
    client = BotClient(settings)
    try:
        match outcome := await client.call("getMe"):
            case CallOk({"username": str(username)} as bot):
                return username, bool(bot.get("has_topics_enabled"))
            case CallOk():
                raise TopicbusError(
                    f"{settings.api_url} does not answer as the Bot API does. Check `api_url`."
                )
            case CallRefused(ErrorKind.BAD_TOKEN):
                raise ConfigError("Telegram does not know this token. Copy it again from @BotFather.")
            case CallRefused():
                raise TopicbusError(explain(outcome))
        raise TopicbusError(f"Cannot reach Telegram ({outcome.cause}). Check the network, or pass --proxy.")
    finally:
        await client.close()


def _pair(home: Home, username: str, *, wait: bool) -> None:
    code = pairing.stored_code(home)
    # One that a leader has just shown stays good, unless too little of its time is left.
    if code is None or not code.is_valid(time.time() + pairing.LIFE_S * 2 / 3):
        code = pairing.new_code(home)
    minutes = round((code.made_at + pairing.LIFE_S - time.time()) / 60)
    print_text(
        f"\nTo become its owner, scan this or open the link within {minutes} minutes, and press Start.\n"
    )
    with contextlib.suppress(UnicodeEncodeError):
        segno.make(code.link(username), error="l").terminal(compact=True, border=2)
    print_text(
        f"\n  {code.link(username)}\n\nTo work in a forum group instead: {code.link(username, group=True)}"
    )
    if not wait:
        return
    print_text("\nWaiting…")
    for number in (signal.SIGTERM, signal.SIGHUP):  # So that the leader below is stopped then too.
        signal.signal(number, signal.default_int_handler)
    # Only a leader may poll, so one is started for as long as this takes.
    leader = (
        None
        if current_leader(home)
        else Launch((*TOPICBUS_COMMAND, "leader"), dict(os.environ)).start(home.leader_log)
    )
    try:
        while (owner := load_settings(home, {}).owner) is None:
            if leader and leader.poll() is not None:
                raise TopicbusError(f"The leader stopped: {last_log_line(home.leader_log)}")
            if not code.is_valid(time.time()):
                raise TopicbusError("The link has expired. Run `topicbus init` again for a new one.")
            time.sleep(0.1)
        print_text(f"Paired with user {owner}.")
        time.sleep(_CONFIRMATION_S)
    finally:
        if leader:
            leader.terminate()
            leader.wait()
