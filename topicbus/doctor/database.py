"""Checks of a shared store: its database, this machine's part in it, and the other hosts."""

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

from topicbus.doctor.findings import Finding, failed, passed
from topicbus_leader import api
from topicbus_protocol.handshake import public_key
from topicbus_shared.base.errors import TopicbusError
from topicbus_shared.config.home import Home
from topicbus_shared.config.host_file import find_store_url, read_host_file, require_one_store
from topicbus_shared.config.settings import Settings, with_shared
from topicbus_shared.config.store_url import where_is

if TYPE_CHECKING:
    from topicbus_leader.api import DatabaseFacts

_OLDEST_VERSION = 14


def check_database(home: Home, settings: Settings) -> Generator[Finding, None, Settings | None]:
    """Returns the settings with which this machine would lead, or None if the database cannot say."""
    url = ""
    try:
        require_one_store(home, settings.store)
        if not (url := find_store_url(home)):
            return settings
        facts, own = api.read_database_facts(url), read_host_file(home)
    except TopicbusError as error:
        yield failed("database", f"{where_is(url) if url else 'the store'} cannot be used", str(error))
        return None
    yield from check_server(facts.server, where_is(url))
    if not facts.has_store:
        yield passed("database", "it is empty; the first leader makes the store")
    if settings.listen:
        yield passed("listen", settings.advertise or settings.listen)
    else:
        text = "not set, so no other machine can reach this one while it leads"
        yield failed("listen", text, 'Set `listen = "0.0.0.0:7465"`.')
    yield _check_clock(facts)
    yield from _check_hosts(facts, public_key(own.secret) if own else None)
    effective = facts.apply_to(settings)
    own_values = with_shared(effective, settings.shared)
    if unused := [key for key in settings.shared if getattr(own_values, key) != getattr(effective, key)]:
        yield passed("hosts", f"the store has another {', '.join(unused)}: the earliest host decides those")
    return effective


def check_server(server: dict[str, str], where: str) -> Iterator[Finding]:
    version = server["server_version"].split()[0]
    if (major := version.partition(".")[0]).isdigit() and int(major) < _OLDEST_VERSION:
        yield failed("database", f"PostgreSQL {version} is too old", f"Use {_OLDEST_VERSION} or later.")
    else:
        yield passed("database", f"{where} answers; PostgreSQL {version}")
    if (encoding := server["server_encoding"]) != "UTF8":
        yield failed("database", f"its encoding is {encoding}", "Make it with `createdb --encoding UTF8`.")
    if server["transaction_read_only"] == "on":
        yield failed("database", "it is read-only, as a replica is", "Name the primary server in `store`.")
    if off := " and ".join(name for name in ("fsync", "full_page_writes") if server[name] == "off"):
        yield failed("durability", f"{off} off: a power cut can damage the store", f"Switch {off} on.")
    else:
        yield passed("durability", "each commit is on the server's disk")
    if server["synchronous_standby_names"] and server["synchronous_commit"] != "local":
        yield passed("replication", "synchronous")
    else:
        yield passed(
            "replication",
            "not synchronous. If a replica ever takes over, prompts may be lost or run twice: "
            "see docs/how-to/failover.md",
        )


def _check_hosts(facts: "DatabaseFacts", own_key: bytes | None) -> Iterator[Finding]:
    others = [host for host in facts.hosts if host.public_key != own_key]
    if not others:
        yield passed("hosts", "no other machine shares the store, so none can take over")
    for host in others:
        if not host.addresses:
            text = f"this machine cannot reach {host.name} while that leads"
            yield failed("hosts", text, f"Set `listen` on {host.name}, and start its leader again.")
        elif host.name in facts.running:
            yield passed("hosts", f"{host.name} runs, at {', '.join(host.addresses)}")
        else:
            yield passed("hosts", f"{host.name} is off, so it cannot take over")


def _check_clock(facts: "DatabaseFacts") -> Finding:
    """Other hosts' clocks are among the leader's problems."""
    ahead_s = facts.clock_ahead_s
    text = f"this machine is {abs(ahead_s):.1f} s {'ahead of' if ahead_s > 0 else 'behind'} the database"
    if facts.is_clock_right:
        return passed("clock", text)
    return failed("clock", text, "Switch on time synchronisation. Schedules go by the leader's clock.")
