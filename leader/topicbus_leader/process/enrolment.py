"""Makes this home a host of a shared store: it publishes its name, its addresses and its settings."""

import ipaddress
import logging
import os
import re
import secrets
import socket
from typing import NamedTuple

import psutil

from topicbus_leader.store import bot_state, hosts, relocation
from topicbus_leader.store.hosts import HostRecord
from topicbus_leader.store.schema import STORE_SCHEMA
from topicbus_protocol.handshake import KEY_BYTES, public_key
from topicbus_shared.base.errors import ConfigError, StoreError
from topicbus_shared.bus.keys import ensure_key, write_key
from topicbus_shared.config.home import Home
from topicbus_shared.config.host_file import HostFile, read_host_file, write_host_file
from topicbus_shared.config.settings import Settings, with_shared
from topicbus_shared.db import sqlite
from topicbus_shared.db.postgres import engine, tables
from topicbus_shared.db.postgres.connection import PostgresConnection
from topicbus_shared.db.transaction import Tx
from topicbus_shared.process.build import RUNNING_BUILD

log = logging.getLogger(__name__)

_MAX_ADDRESSES = 8


class Enrolled(NamedTuple):
    secret: bytes
    public_key: bytes
    leader_key: bytes  # The public key with which every host listens.
    store_id: str


def enrol(db: PostgresConnection, home: Home, settings: Settings, url: str) -> Enrolled:
    """Makes the store if there is none. It is safe to repeat."""
    tables.migrate(db, STORE_SCHEMA)
    file = ensure_host_file(home)
    engine.begin(db, settings.lease)
    host = hosts.enrol(Tx(db), describe_host(file, settings))
    relocation.require_not_retired(db)  # Only now, since enrolling waits for a copy that is under way.
    every = hosts.every(db)
    if host != every[0] and bot_state.current_id(db) not in (None, settings.bot_id):
        raise ConfigError(f"This token is of another bot than the one in {db.where}. Use {every[0].name}'s.")
    curve_secret, store_id = hosts.curve_secret(Tx(db), ensure_key(home.curve_key)), sqlite.store_id(db)
    db.execute("COMMIT")
    write_key(home.curve_key, curve_secret)
    write_host_file(home, HostFile(file.secret, url, host.scope))
    effective = with_shared(settings, hosts.shared_settings(every))
    for key in settings.shared:
        if getattr(effective, key) != getattr(settings, key):
            log.warning("An earlier machine of this store sets `%s`, so this one's value is not used", key)
    if not settings.listen:
        log.warning("Without `listen`, no other machine can reach this one while it leads")
    return Enrolled(file.secret, host.public_key, public_key(curve_secret), store_id)


def ensure_host_file(home: Home) -> HostFile:
    if (file := read_host_file(home)) is None:
        write_host_file(home, file := HostFile(secrets.token_bytes(KEY_BYTES)))  # Saved before it is used.
    return file


def describe_host(file: HostFile, settings: Settings) -> HostRecord:
    name = settings.machine or re.sub(r"[^A-Za-z0-9_-]", "", socket.gethostname().partition(".")[0])[:40]
    return HostRecord(
        public_key(file.secret),
        name or "machine",
        file.scope,
        addresses=_addresses(settings),
        settings=settings.shared,
        pid=os.getpid(),
        build=RUNNING_BUILD,
    )


def require_still_enrolled(db: PostgresConnection, own: Enrolled, every: list[HostRecord]) -> None:
    if all(host.public_key != own.public_key for host in every) or sqlite.store_id(db) != own.store_id:
        raise StoreError(
            f"This machine was removed from {db.where}, or that was replaced. Start it again to rejoin."
        )


def _addresses(settings: Settings) -> tuple[str, ...]:
    """Lists where others may try this host. They check its key, so a wrong guess is harmless."""
    host, _, port = settings.listen.rpartition(":")
    if not settings.listen or settings.advertise or host not in ("0.0.0.0", "[::]"):
        return (settings.advertise or settings.listen,) if settings.listen else ()
    own = [
        ipaddress.ip_address(each.address)
        for interface in psutil.net_if_addrs().values()
        for each in interface
        if each.family == socket.AF_INET
    ]
    outward = [address for address in own if not address.is_loopback and not address.is_link_local]
    return tuple(f"{address}:{port}" for address in (outward or own)[:_MAX_ADDRESSES])
