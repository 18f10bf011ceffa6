"""Makes one step slow, so that a test which needs it to be quick fails every time, and not once a month."""

import asyncio
import functools
import pkgutil
import random
import time

# For each name: the command that it slows, the function, and the seconds before and after each call.
STEPS = {
    "registration": ("follow", "topicbus_follower.registration:Registration._serve_connection", 1.5, 0),
    "deliveries": ("follow", "topicbus_shared.bus.connection:Connection.receive", 0, 0.3),
    "journal": ("follow", "topicbus_shared.db.sqlite_engine:SqliteEngine.run", 0.04, 0.04),
    "reports": ("leader", "topicbus_leader.bus.server:Peer.receive", 0, 0.3),
    "store": ("leader", "topicbus_shared.db.sqlite_engine:SqliteEngine.run", 0.05, 0.05),
    "requests": ("leader", "topicbus_leader.telegram.client:BotClient._request", 0.25, 0),
    "replies": ("leader", "topicbus_leader.telegram.client:BotClient._request", 0, 0.25),
}
NAMES = (*STEPS, "start", "timers", "logs", "test", "random")


def slow_process(name, arguments):
    """Call it in a `topicbus` process, before it starts its work."""
    if name == "start" and "status" not in arguments:
        time.sleep(1)
    for step, (command, function, before_s, after_s) in STEPS.items():
        if name in (step, "random") and command in arguments:
            _slow(function, before_s, after_s, chance=0.2 if name == "random" else 1)
    if name == "timers" and {"leader", "follow"} & set(arguments):
        sleep = asyncio.sleep
        asyncio.sleep = lambda delay_s: sleep(delay_s + min(1, 5 * delay_s))
    if name == "logs":
        _slow("logging:Logger.handle", 0, 0.2)


def slow_tests():
    """They then see each change late, and miss a state that passes."""
    wait_for = pkgutil.resolve_name("topicbus.testing:wait_for")
    timeout_s, _ = wait_for.__defaults__
    wait_for.__defaults__ = (timeout_s, 1)


def resolve(path):
    """Finds `module:Class.method`. Returns the class and the method's name."""
    module, _, dotted = path.partition(":")
    holder, _, name = dotted.rpartition(".")
    return pkgutil.resolve_name(f"{module}:{holder}"), name


def _slow(path, before_s, after_s, chance=1):
    owner, name = resolve(path)
    function = getattr(owner, name)
    sleep = asyncio.sleep

    @functools.wraps(function)
    def blocking(*arguments, **options):
        time.sleep(before_s * (random.random() < chance))
        result = function(*arguments, **options)
        time.sleep(after_s * (random.random() < chance))
        return result

    @functools.wraps(function)
    async def waiting(*arguments, **options):
        await sleep(before_s * (random.random() < chance))
        result = await function(*arguments, **options)
        await sleep(after_s * (random.random() < chance))
        return result

    setattr(owner, name, waiting if asyncio.iscoroutinefunction(function) else blocking)
