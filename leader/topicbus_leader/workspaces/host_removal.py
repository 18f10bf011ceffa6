"""`machine revoke` for a host: it leaves the store, and the settings that it shared go with it."""

from topicbus_leader.store import hosts, lease, machines, supervisors
from topicbus_leader.store.hosts import HostRecord
from topicbus_shared.base.errors import Rejected
from topicbus_shared.db.transaction import Reader, Tx

_NEEDED = ("owner", "chat")  # Without these, the bot would ignore its user or move every topic.


def find_host(db: Reader, query: str) -> HostRecord | None:
    """Finds a host by its name or its key's fingerprint."""
    named = (host for host in hosts.every(db) if query in (host.name, machines.fingerprint(host.public_key)))
    return next(named, None)


def remove(tx: Tx, host: HostRecord) -> str:
    """Removes a host that is off. Returns what to tell the user."""
    held, latest = lease.get(tx.db), hosts.find(tx.db, host.public_key) or host
    if host.public_key == held.holder or latest.is_running(held.now):
        raise Rejected(
            f"{host.name} is running. Stop topicbus there, or wait until it has been silent for "
            f"{hosts.SILENT_S:g} s, and try again."
        )
    every = hosts.every(tx.db)
    before = hosts.shared_settings(every)
    after = hosts.shared_settings(each for each in every if each.public_key != host.public_key)
    unset = sorted(before.keys() - after.keys())
    if needed := [key for key in _NEEDED if key in unset]:
        raise Rejected(
            f"Only {host.name} sets {_list(needed)}, which the bot needs. Set that on another machine that "
            "shares the store, restart topicbus there, and try again."
        )
    hosts.remove(tx, host.public_key)
    supervisors.forget(tx, host.scope)
    lines = [f"Removed {host.name}. Its workspaces keep their prompts: see `topicbus machine gone --help`."]
    if unset:
        lines.append(f"Only it set {_list(unset)}, so the default applies from now on.")
    if changed := sorted(key for key in after if after[key] != before[key]):
        lines.append(f"The next machine's value of {_list(changed)} applies from now on.")
    if not unset and not changed:
        lines.append("The bot's settings stay as they are.")
    lines.append("It rejoins if it is started again. To keep it out, change the database's password.")
    return "\n".join(lines)


def _list(keys: list[str]) -> str:
    return ", ".join(f"`{key}`" for key in keys)
