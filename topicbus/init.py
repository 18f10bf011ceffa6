"""`topicbus init`: checks the bot's token, writes the config, starts the service, and pairs the bot.

The pairing is last, so that the service's leader does it, and the bot's first message can offer to open a
repository.
"""

import asyncio
import contextlib
import getpass
import os
import signal
import sys
import time
from collections.abc import Mapping, Sequence

import segno
from msgspec.structs import replace

from topicbus import init_questions, service
from topicbus.bot_settings import as_leader_has
from topicbus.cli.common import print_text
from topicbus_follower.launch import TOPICBUS_COMMAND, Launch, last_log_line
from topicbus_follower.runners.presets import available_agents
from topicbus_leader.api import BotClient, CallOk, CallRefused, ErrorKind, explain
from topicbus_shared.base.errors import ConfigError, TopicbusError
from topicbus_shared.bus.remote import require_local
from topicbus_shared.config import pairing
from topicbus_shared.config.file import write_settings
from topicbus_shared.config.home import Home, make_private
from topicbus_shared.config.settings import AGENTS, TOKEN_VARIABLES, Settings, load_settings, proxy_for
from topicbus_shared.process.leader_record import current_leader
from topicbus_shared.process.supervisor_record import current_supervisor

_TOKEN_ATTEMPTS = 3
_SERVICE_START_S = 15.0
_CONFIRMATION_S = 1.5  # Time for the leader to confirm the pairing in the chat, before it is stopped.
_TOPICS_OFF = (
    "Topics are off, so all workspaces would share one conversation. To give each its own, open\n"
    "@BotFather, choose this bot and switch on Threaded Mode in its settings. Or use a group that has\n"
    "Topics, with the bot as an admin."
)
_TOPICS_ON = "Topics are on (Threaded Mode, at @BotFather)."
_USERS_MAKE_TOPICS = (
    'Users may make topics too, so each message that you write in "All" opens a new one. To prevent\n'
    "that, stop users from creating topics in the same settings."
)


def run_init(
    home: Home,
    flags: Mapping[str, str | None],
    *,
    wait: bool | None,
    roots: Sequence[str] = (),
    wants_service: bool | None = None,
) -> None:
    require_local(home)
    roots = [init_questions.as_root(root) for root in roots]
    settings, username, about_topics = _find_bot(home, flags)
    wait = sys.stdout.isatty() if wait is None else wait
    service_error, is_served = None, False
    try:
        _save(home, settings, flags, username)
        print_text(about_topics)
        if settings.owner is None and (settings := as_leader_has(home, settings)).owner:
            print_text(f"The shared store has the bot's owner, user {settings.owner}.")
        if _may_ask(settings, flags, wait=wait):
            roots, wants_service = init_questions.ask(home, settings, roots, wants_service)
        if roots:
            write_settings(home, {"roots": list(roots)})
            print_text(f"The chat may open what is under {', '.join(roots)}.")
        # The code is made first, or the service's leader would make one of its own at the same time.
        code = _pairing_code(home) if settings.owner is None else None
        if wants_service:
            try:
                is_served = _start_service(home)
            except TopicbusError as error:
                service_error = error
                print_text(f"The service was not started. {error}")
        elif leader := current_leader(home):
            is_served = bool(current_supervisor(home)) or service.is_installed(home)
            how = f"run `{_program()} restart`" if is_served else "restart it"
            print_text(f"A leader is running (pid {leader.birth.pid}). If a setting has changed, {how}.")
        if code is not None:
            _pair(home, username, code, wait=wait)
    except OSError as error:
        raise TopicbusError(f"Cannot write {error.filename}: {error.strerror}.") from None
    if wants_service and not service_error:  # Only now, or the QR code would push this off the screen.
        for paragraph in service.describe_gaps(home, service.define(home, None)):
            print_text(f"\n{paragraph}")
    has_roots = bool(roots or settings.roots)
    needs_up = not is_served and (has_roots or wants_service is not None)
    _print_next_steps(settings, has_roots=has_roots, needs_up=needs_up)
    if service_error:
        raise TopicbusError("All is set up but the service.")


def _may_ask(settings: Settings, flags: Mapping[str, str | None], *, wait: bool) -> bool:
    """Checks that a person is there. A script may run in a terminal too, and must not hang on a question."""
    is_unattended = any(map(os.environ.get, TOKEN_VARIABLES)) and (settings.owner is not None or not wait)
    return sys.stdin.isatty() and sys.stdout.isatty() and not flags["token"] and not is_unattended


def _save(home: Home, settings: Settings, flags: Mapping[str, str | None], username: str) -> None:
    # Settings from environment variables are saved too, so that later commands work in any shell.
    values: dict[str, str | int | None] = {
        "token": settings.token,
        "owner": settings.owner,
        "chat": settings.chat,
        "proxy": proxy_for(settings, os.environ),
    }
    if settings.store:
        values |= {key: getattr(settings, key) for key in ("store", "machine", "listen", "advertise")}
    if flags["api_url"] or settings.api_url != Settings().api_url:
        values["api_url"] = settings.api_url
    write_settings(home, {key: value for key, value in values.items() if value})
    make_private(home.state)
    print_text(f"The token works: this is @{username}. Wrote {home.config_file}")
    if values["proxy"] and not settings.proxy:
        print_text("The config keeps this shell's proxy. Remove `proxy` from it if you need none.")


def _start_service(home: Home) -> bool:
    """Installs and starts the service. Returns whether a leader then runs."""
    definition = service.define(home, None)
    service.install(home, definition, start=True)
    print_text(definition.describe_install(started=True))
    deadline = time.monotonic() + _SERVICE_START_S
    while (leader := current_leader(home)) is None or leader.epoch is None:
        if time.monotonic() > deadline:
            print_text(f"The service has started no leader in {_SERVICE_START_S:g} s. See its log.")
            return False
        time.sleep(0.05)
    return True


def _print_next_steps(settings: Settings, *, has_roots: bool, needs_up: bool) -> None:
    if needs_up:
        print_text(f"\nNext, keep this running:\n\n  {_program()} up")
    if has_roots:
        print_text(f"\n{'Then' if needs_up else 'Next,'} send /open to the bot, and choose a repository.")
    first, *others = available_agents(settings) or AGENTS
    print_text(
        f"\n{'Or' if has_roots else 'Then' if needs_up else 'Next'}, in a repository:\n\n"
        f"  {_program()} follow --agent {first}" + f"   # or {', '.join(others)}" * bool(others)
    )


def _program() -> str:
    return "topicbus" + (f" --profile {name}" if (name := os.environ.get("TOPICBUS_PROFILE")) else "")


def _find_bot(home: Home, flags: Mapping[str, str | None]) -> tuple[Settings, str, str]:
    """Finds a token that works, asking for one if needed.

    Returns the settings with that token, the bot's username, and what to say about its topics.
    """
    if flags["token"] == "-":
        flags = {**flags, "token": sys.stdin.readline()}
    settings = load_settings(home, os.environ, flags)
    effective = as_leader_has(home, settings)  # Another machine may have set `api_url`.
    if settings.token:
        try:
            return settings, *asyncio.run(_check_token(effective))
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
            settings = _with_pasted_token(home, flags, token)
            return settings, *asyncio.run(_check_token(replace(effective, token=settings.token)))
        except EOFError:
            break
        except ConfigError as error:
            if not tries_left or not sys.stdin.isatty():
                raise
            print_text(str(error))
    raise ConfigError("No token was given. Run `topicbus init` in a terminal, or pass --token.")


def _with_pasted_token(home: Home, flags: Mapping[str, str | None], token: str) -> Settings:
    try:
        return load_settings(home, os.environ, {**flags, "token": token})
    except ConfigError:
        # The other settings loaded a moment ago, so the token is at fault. It came from no flag or file.
        raise ConfigError("That must be a token from @BotFather, like 123456:ABC-def.") from None


async def _check_token(settings: Settings) -> tuple[str, str]:
    """Asks Telegram whose token this is. Returns the bot's username, and what to say about its topics."""
    client = BotClient(settings)
    try:
        outcome = await client.call("getMe")
    finally:
        await client.close()
    if isinstance(outcome, CallRefused):
        if outcome.kind is ErrorKind.BAD_TOKEN:
            raise ConfigError("Telegram does not know this token. Copy it again from @BotFather.")
        raise TopicbusError(explain(outcome))
    if not isinstance(outcome, CallOk):
        raise TopicbusError(f"Cannot reach Telegram ({outcome.cause}). Check the network, or pass --proxy.")
    bot = outcome.result
    if not isinstance(bot, dict) or not isinstance(bot.get("username"), str):
        raise TopicbusError(f"{settings.api_url} does not answer as the Bot API does. Check `api_url`.")
    if not bot.get("has_topics_enabled"):
        return bot["username"], _TOPICS_OFF
    advice = f"\n{_USERS_MAKE_TOPICS}" if bot.get("allows_users_to_create_topics") else ""
    return bot["username"], _TOPICS_ON + advice


def _pairing_code(home: Home) -> pairing.PairingCode:
    code = pairing.stored_code(home)
    # Reuse a recent code, so that a link which a running leader has just shown keeps working.
    if code is None or not code.is_valid(time.time() + pairing.LIFETIME_S * 2 / 3):
        code = pairing.new_code(home)
    return code


def _pair(home: Home, username: str, code: pairing.PairingCode, *, wait: bool) -> None:
    """Shows the pairing link. With `wait`, it returns only once someone has opened it."""
    minutes = round((code.made_at + pairing.LIFETIME_S - time.time()) / 60)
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
    for number in (
        signal.SIGTERM,
        signal.SIGHUP,
    ):  # Treat these as Ctrl-C, so that `finally` stops the leader.
        signal.signal(number, signal.default_int_handler)
    # Only a leader may poll for the owner's message, so run one until the pairing is done.
    leader = (
        None
        if current_leader(home)
        else Launch((*TOPICBUS_COMMAND, "leader"), dict(os.environ)).start(home.leader_log)
    )
    try:
        while (owner := as_leader_has(home, load_settings(home, {})).owner) is None:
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
