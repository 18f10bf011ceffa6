"""`topicbus backup` and `topicbus restore`: copies a running home into one archive, and back."""

import contextlib
import errno
import functools
import io
import logging
import os
import re
import shutil
import signal
import sqlite3
import sys
import tarfile
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from topicbus_leader import api
from topicbus_leader.api import mark_as_backup
from topicbus_protocol.handshake import KEY_BYTES
from topicbus_shared.base.crash import crash_point
from topicbus_shared.base.errors import ConfigError, Rejected, TopicbusError
from topicbus_shared.base.files import (
    Lock,
    remove_leftovers,
    scratch_folder,
    sync_directory,
    writing_atomically,
)
from topicbus_shared.base.free_space import has_room, require_room
from topicbus_shared.config.file import portable_config
from topicbus_shared.config.home import Home, make_private
from topicbus_shared.config.host_file import HostFile, find_store_url, has_store, own_scope, require_one_store
from topicbus_shared.config.saved_options import saved_files
from topicbus_shared.config.settings import load_settings, settings_to_keep
from topicbus_shared.db import sqlite
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal.schema import JOURNAL_SCHEMA, journal_files

_CONFIG = "config.toml"
_MEMBER_NAME = re.compile(
    r"config\.toml|curve\.key|remote\.json|host\.json|leader\.db"
    r"|workspaces/[0-9a-f]{16}/(journal\.db|follow\.json)"
)


class _RoomCheckingWriter(io.RawIOBase):
    """Writes the archive, whose size is not known beforehand, and stops before it fills its disk."""

    def __init__(self, file: BinaryIO, directory: Path) -> None:
        self._file = file
        self._directory = directory

    def write(self, data: Any) -> int:
        require_room(self._directory, len(data))
        return self._file.write(data)


def back_up(home: Home, archive: Path) -> int:
    """Packs the config, the TCP key, saved options and a snapshot of each store. Returns the journal count.

    Work goes on after the snapshot, so each copy is marked as a backup. A restored system then parks the
    prompts that were open, instead of running them a second time.
    """
    require_one_store(home, "")
    journals, url = journal_files(home), find_store_url(home)
    if not has_store(home) and not journals:
        raise Rejected("This home has nothing to back up yet.")
    if archive.exists():
        raise Rejected(f"{archive} exists. Name a new file.")
    logging.disable(logging.WARNING)  # Marking the copy logs its work as parked, but the live work is not.
    stores = [*journals, *([home.store] if home.store.exists() else [])]
    small_files = (home.config_file, home.curve_key, home.remote, *saved_files(home))
    scope = own_scope(home)
    mark_store = functools.partial(mark_as_backup, scope=scope)
    destination = archive.absolute().parent
    try:
        with (
            _exiting_on_signals(),
            writing_atomically(archive) as file,
            scratch_folder(_place_for_copies(home, destination, stores)) as folder,
            tarfile.open(
                fileobj=_RoomCheckingWriter(file, destination), mode="w:gz", compresslevel=3, dereference=True
            ) as tar,
        ):
            made: dict[str, bytes | None] = {}  # Members that differ from this home's files.
            export = api.export_store(url, copy := folder / "shared.db", scope) if url else None
            if export:
                _mark(copy, api.STORE_SCHEMA, mark_store)
                tar.add(copy, home.store.name)
                copy.unlink()
                if export.curve_secret:
                    made[home.curve_key.name] = export.curve_secret.hex().encode() + b"\n"
            elif not stores:
                raise Rejected("This home has nothing to back up yet.")
            for source in stores:
                schema, mark = (
                    (api.STORE_SCHEMA, mark_store)
                    if source == home.store
                    else (JOURNAL_SCHEMA, _mark_journal_as_backup)
                )
                _copy_store(source, copy := folder / "copy.db", schema, mark)
                crash_point("backup.pack", "before")
                tar.add(copy, str(source.relative_to(home.state)))
                crash_point("backup.pack", "after")
                copy.unlink()
            made[_CONFIG] = portable_config(
                home.config_file, _bot_settings(home, export.shared) if export else {}
            )
            if scope:  # With neither the database's URL nor this host's key.
                made[home.host_file.name] = msgspec.json.encode(HostFile(os.urandom(KEY_BYTES), scope=scope))
            for source in small_files[1:]:
                if source.exists() and (name := str(source.relative_to(home.state))) not in made:
                    tar.add(source, name)
            for name, data in made.items():
                if data is not None:
                    _add_bytes(tar, name, data)
    except (OSError, sqlite3.Error) as error:
        cause = getattr(error, "strerror", None) or error
        if isinstance(error, OSError) and error.filename in map(str, small_files):
            raise TopicbusError(f"Cannot read {error.filename}: {cause}. No backup was written.") from None
        raise TopicbusError(
            f"Cannot write {archive}: {cause}. Check its directory and the free space, or name another disk."
        ) from None
    return len(journals)


def restore_backup(home: Home, archive: Path) -> None:
    """Unpacks a backup into a home that has no stores. An existing config is kept.

    If the home has a database, that must be empty, and the store goes on to it.
    """
    require_one_store(home, "")
    if url := find_store_url(home):
        api.require_empty_database(url)
    _restore_files(home, archive)
    if url and home.store.exists():
        try:
            list(api.copy_store(home, load_settings(home, os.environ), url))
        except TopicbusError as error:
            raise TopicbusError(
                f"The files are restored, but the store is not in the database yet. {error} "
                "Then run `topicbus store copy`."
            ) from None


def _restore_files(home: Home, archive: Path) -> None:
    make_private(home.state)
    remove_leftovers(home.state)
    lock = Lock(home.leader_lock)
    if not lock.try_acquire() or home.store.exists() or journal_files(home):
        raise Rejected(
            f"{home.state} is in use or has stores. "
            "Stop everything and move leader.db* and workspaces out of it, or use --profile."
        )
    try:
        with _exiting_on_signals(), scratch_folder(home.state) as folder:
            names = _unpack(archive, folder)
            if home.store.name in names:  # The archive says which machine's workspaces are this home's.
                home.host_file.unlink(missing_ok=True)
            # Move the leader's store last, so that an interrupted restore does not look complete.
            for name in sorted(names, key=lambda name: name == home.store.name):
                target = home.config_file if name == _CONFIG else home.state / name
                if name != _CONFIG or not target.exists():
                    _put_in_place(folder / name, target)
    except (OSError, EOFError, zlib.error, tarfile.TarError) as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split())[:200]
        raise TopicbusError(f"Cannot restore {archive} into {home.state}: {cause}") from None
    finally:
        lock.release()


@contextlib.contextmanager
def _exiting_on_signals() -> Iterator[None]:
    """Makes SIGTERM and a closed terminal unwind the block as Ctrl-C does, so that it cleans up."""
    numbers = [each for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) is signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _place_for_copies(home: Home, destination: Path, stores: list[Path]) -> Path:
    """Chooses where each store is copied before it is packed. SQLite needs a named file for that.

    The state directory is better, since the next leader, backup or restore removes what a kill leaves there.
    """
    remove_leftovers(home.state)
    largest = max(map(sqlite.bytes_on_disk, stores), default=0)
    if os.access(home.state, os.W_OK) and has_room(home.state, largest):
        return home.state
    require_room(destination, largest)
    return destination


def _put_in_place(unpacked: Path, target: Path) -> None:
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    for suffix in ("-wal", "-shm"):  # SQLite would replay an old store's log into this one.
        Path(f"{target}{suffix}").unlink(missing_ok=True)
    crash_point("restore.move", "before")
    try:
        unpacked.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:  # The config, or `workspaces`, may be on another disk.
            raise
        with unpacked.open("rb") as source, writing_atomically(target) as file:
            shutil.copyfileobj(source, file)
    crash_point("restore.move", "after")
    for folder in target.parents[
        : 3 if target.parent.parent.name == "workspaces" else 1
    ]:  # With those that were just made.
        sync_directory(folder)


def _copy_store(source: Path, target: Path, schema: sqlite.Schema, mark: Callable[[Tx], None]) -> None:
    """Copies a store that may be in use, then applies `mark` to the copy."""
    target.touch(mode=0o600)
    with (
        contextlib.closing(sqlite.open_existing(source, schema, readonly=True)) as live,
        contextlib.closing(sqlite.connect(target, readonly=False)) as copy,
    ):
        live.backup(copy)  # A consistent snapshot, which blocks no writer.
    _mark(target, schema, mark)


def _mark(path: Path, schema: sqlite.Schema, mark: Callable[[Tx], None]) -> None:
    with contextlib.closing(sqlite.open_for_writing(path, schema, check=True)) as copy:
        copy.execute("BEGIN")
        mark(Tx(copy))
        copy.execute("COMMIT")


def _bot_settings(home: Home, shared: Mapping[str, object]) -> dict[str, object]:
    """Picks the hosts' settings that this home's config lacks, so that a restored home needs no other."""
    try:
        return settings_to_keep(load_settings(home, {}).shared, shared)
    except ConfigError:
        return settings_to_keep({}, shared)


def _add_bytes(tar: tarfile.TarFile, name: str, data: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mode, member.mtime = len(data), 0o600, int(time.time())
    tar.addfile(member, io.BytesIO(data))


def _mark_journal_as_backup(tx: Tx) -> None:
    """Gives the copy a new id. The leader then treats the journal as lost, and parks what it may have run."""
    sqlite.renew_id(tx.db)


def _unpack(archive: Path, folder: Path) -> list[str]:
    """Extracts the archive into `folder` and checks its stores. Returns the files' relative paths."""
    with tarfile.open(archive) as tar:
        members = tar.getmembers()
        if not members or not all(
            member.isfile() and _MEMBER_NAME.fullmatch(member.name) for member in members
        ):
            raise Rejected(f"{archive} was not made by `topicbus backup`.")
        require_room(folder, sum(member.size for member in members))
        for member in members:
            (path := folder / member.name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(mode=0o600)
            with path.open("wb") as file:
                shutil.copyfileobj(tar.extractfile(member) or io.BytesIO(), file)
                file.flush()
                os.fsync(file.fileno())
            if path.suffix == ".db":
                schema = api.STORE_SCHEMA if path.parent == folder else JOURNAL_SCHEMA
                sqlite.open_existing(path, schema, readonly=True, check=True).close()
    return list({member.name for member in members})
