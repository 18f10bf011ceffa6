"""A copy of a running home in one archive, and putting it back."""

import contextlib
import io
import logging
import os
import re
import shutil
import sqlite3
import tarfile
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path

from topicbus_leader import api
from topicbus_leader.api import mark_as_backup
from topicbus_shared.base.errors import Rejected, TopicbusError
from topicbus_shared.base.files import Lock, sync_directory
from topicbus_shared.config.home import Home, make_private
from topicbus_shared.db import sqlite
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal.schema import JOURNAL_SCHEMA, journal_files

_CONFIG = "config.toml"
_MEMBER_NAME = re.compile(
    r"config\.toml|curve\.key|remote\.json|leader\.db|workspaces/[0-9a-f]{16}/journal\.db"
)


def back_up(home: Home, archive: Path) -> int:
    """Returns how many journals it holds. Work goes on after a copy is taken, so each is marked as one."""
    journals = journal_files(home)
    if not home.store.exists() and not journals:
        raise Rejected("This home has nothing to back up yet.")
    if archive.exists():
        raise Rejected(f"{archive} exists. Name a new file.")
    logging.disable(logging.WARNING)  # What is parked in the copy is not parked here.
    try:
        with tempfile.TemporaryDirectory(dir=archive.absolute().parent, prefix=".topicbus-") as folder:
            packed = Path(folder) / "archive"
            packed.touch(mode=0o600)
            with tarfile.open(packed, "w:gz", compresslevel=3, dereference=True) as tar:
                for source in (*journals, *([home.store] if home.store.exists() else [])):
                    layout, mark = (
                        (api.STORE_SCHEMA, mark_as_backup)
                        if source == home.store
                        else (JOURNAL_SCHEMA, _mark_journal_as_backup)
                    )
                    _copy_store(source, copy := Path(folder) / "copy.db", layout, mark)
                    tar.add(copy, str(source.relative_to(home.state)))
                    copy.unlink()
                for source in (home.config_file, home.curve_key, home.remote):
                    if source.exists():
                        tar.add(source, source.name)
            with packed.open("rb") as file:
                os.fsync(file.fileno())
            packed.replace(archive)
    except (OSError, sqlite3.Error) as error:
        raise TopicbusError(
            f"Cannot write {archive}: {error}. Check its directory and the free space."
        ) from None
    return len(journals)


def restore(home: Home, archive: Path) -> None:
    """Only into a home with no stores, so it overwrites nothing. A config that is there stays."""
    make_private(home.state)
    lock = Lock(home.leader_lock)
    if not lock.try_acquire() or home.store.exists() or journal_files(home):
        raise Rejected(
            f"{home.state} is in use or has stores. "
            "Stop everything and move leader.db* and workspaces out of it, or use --profile."
        )
    try:
        with tempfile.TemporaryDirectory(dir=home.state) as folder:
            # The leader's store last: a restore that is cut short does not pass for a whole one.
            for name in sorted(_unpack(archive, Path(folder)), key=lambda name: name == home.store.name):
                target = home.config_file if name == _CONFIG else home.state / name
                if name != _CONFIG or not target.exists():
                    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                    for suffix in ("-wal", "-shm"):  # A log that outlived its store would be replayed.
                        Path(f"{target}{suffix}").unlink(missing_ok=True)
                    shutil.move(Path(folder) / name, target)
                    sync_directory(target.parent)
    except (OSError, EOFError, zlib.error, tarfile.TarError) as error:
        raise TopicbusError(f"Cannot restore {archive}: {' '.join(str(error).split())[:200]}") from None
    finally:
        lock.release()


def _copy_store(source: Path, target: Path, layout: sqlite.Schema, mark: Callable[[Tx], None]) -> None:
    target.touch(mode=0o600)
    with (
        contextlib.closing(sqlite.open_existing(source, layout, readonly=True)) as live,
        contextlib.closing(sqlite.connect(target, readonly=False)) as copy,
    ):
        live.backup(copy)  # One snapshot, which holds up no writer.
    with contextlib.closing(sqlite.open_for_writing(target, layout, check=True)) as copy:
        copy.execute("BEGIN")
        mark(Tx(copy))
        copy.execute("COMMIT")


def _mark_journal_as_backup(tx: Tx) -> None:
    """A leader takes a journal with another id for a lost one, and parks what it may have run."""
    sqlite.renew_id(tx.db)


def _unpack(archive: Path, folder: Path) -> list[str]:
    with tarfile.open(archive) as tar:
        members = tar.getmembers()
        if not members or not all(each.isfile() and _MEMBER_NAME.fullmatch(each.name) for each in members):
            raise Rejected(f"{archive} was not made by `topicbus backup`.")
        for member in members:
            (path := folder / member.name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(mode=0o600)
            with path.open("wb") as file:
                shutil.copyfileobj(tar.extractfile(member) or io.BytesIO(), file)
                file.flush()
                os.fsync(file.fileno())
            if path.suffix == ".db":
                layout = api.STORE_SCHEMA if path.parent == folder else JOURNAL_SCHEMA
                sqlite.open_existing(path, layout, readonly=True, check=True).close()
    return list({member.name for member in members})
