"""The leader process from start to stop: it gets the leader lock, and leads epoch after epoch."""

import gc
import sqlite3
from collections.abc import Callable

import zmq

from topicbus_leader.process.election import LeaderLock
from topicbus_leader.process.epoch import LeaderProcess, lead_epoch, require_same_chat
from topicbus_leader.store.schema import STORE_SCHEMA
from topicbus_leader.store.snapshot import read_snapshot
from topicbus_shared.base.errors import TopicbusError
from topicbus_shared.base.waiting import race
from topicbus_shared.bus.remote import require_local
from topicbus_shared.config.home import Home, make_private
from topicbus_shared.config.host_file import find_store_url, require_one_store
from topicbus_shared.config.settings import Settings
from topicbus_shared.db import sqlite
from topicbus_shared.process.open_files import raise_file_limit
from topicbus_shared.process.pinned_code import pin_code
from topicbus_shared.process.supervision import stop_on_signals


async def run_leader(
    home: Home, settings: Settings, reload: Callable[[], Settings], *, promoted: bool
) -> None:
    """Leads until a signal stops it. `promoted` means that a follower started this process."""
    stop = stop_on_signals()
    raise_file_limit()
    pin_code("topicbus_leader", "topicbus_shared", "topicbus_protocol")
    require_local(home)
    make_private(home.state)
    require_one_store(home, settings.store)
    if url := find_store_url(home):
        from topicbus_leader.process.shared_store import lead_or_stand_by  # Only this needs psycopg.
    elif home.store.exists():
        # The slow check comes before the lock, so that a standby has done it long before it is needed.
        sqlite.open_existing(home.store, STORE_SCHEMA, readonly=True, check=True).close()
    gc.freeze()  # Imported modules stay for good, and a collection that scans them would stall a prompt.
    lock = LeaderLock(home, promoted=promoted)
    try:
        await race(lock.acquire(settings.frozen_after), stop.wait())
        if settings.owner is None:
            settings = reload()  # The bot may have been paired while this process was a standby.
        process = LeaderProcess(home, lock, stop, promoted)
        if lock.is_held and (home.moving_store.exists() or bool(find_store_url(home)) != bool(url)):
            raise TopicbusError("The store was moved while this leader waited. Start it again.")
        if lock.is_held and url:
            await lead_or_stand_by(process, settings, url)
        else:
            if lock.is_held and not home.store.exists():
                home.host_file.unlink(missing_ok=True)  # Its scope was of a store that is gone.
            while lock.is_held and not stop.is_set() and await lead_epoch(process, settings):
                pass
    except sqlite3.Error as error:
        raise sqlite.explain(home.store, error) from None
    except (OSError, zmq.ZMQError) as error:
        raise TopicbusError(f"Cannot use {home.state}: {error}. Check its disk and permissions.") from None
    finally:
        lock.release()


def require_promotable(home: Home, settings: Settings) -> None:
    """Raises `ConfigError` if a leader that a follower started with these settings would refuse to lead."""
    if find_store_url(home):  # It would take those settings from the store, which may be out of reach now.
        return
    with read_snapshot(home) as db:
        if db is not None:
            require_same_chat(db, settings)
