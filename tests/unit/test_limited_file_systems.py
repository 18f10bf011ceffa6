"""Backups and saved files on file systems that lack something a local disk has."""

import contextlib
import errno
import logging
import os
import stat
from pathlib import Path

import pytest

from topicbus.backup import back_up, restore_backup
from topicbus_shared.base import files
from topicbus_shared.base.errors import TopicbusError
from topicbus_shared.config.home import Home
from topicbus_shared.db import sqlite
from topicbus_shared.journal.schema import JOURNAL_SCHEMA, journal_file, journal_files


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path / "config.toml", tmp_path / "state")
    home.config_file.write_text("max_slots = 9\n")
    (directory := home.workspace("a" * 16)).mkdir(parents=True)
    sqlite.open_for_writing(journal_file(directory), JOURNAL_SCHEMA, check=False).close()
    yield home
    logging.disable(logging.NOTSET)  # A backup silences its process.


@pytest.fixture
def share(tmp_path):
    (tmp_path / "share").mkdir()
    return tmp_path / "share"


def refuse(monkeypatch, owner, name, code, when=lambda *args: True):
    real = getattr(owner, name)

    def call(*args, **options):
        if when(*args):
            raise OSError(code, os.strerror(code))
        return real(*args, **options)

    monkeypatch.setattr(owner, name, call)


def is_open(path):
    for descriptor in os.listdir("/dev/fd"):
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(int(descriptor)), path.stat()):
                return True
    return False


def no_hard_links(patch, share):
    refuse(patch, os, "link", errno.EPERM)


def no_rename_of_an_open_file(patch, share):
    patch.delattr(os, "O_TMPFILE", raising=False)
    refuse(patch, Path, "replace", errno.ETXTBSY, lambda source, target: is_open(source))


def no_free_space_query(patch, share):
    refuse(patch, os, "statvfs", errno.ENOSYS)


def no_directory_sync(patch, share):
    refuse(patch, os, "fsync", errno.ENOTSUP, lambda descriptor: stat.S_ISDIR(os.fstat(descriptor).st_mode))


def no_reading_of_the_directory(patch, share):
    refuse(patch, os, "open", errno.EACCES, lambda path, flags, *_: (path, flags) == (share, os.O_RDONLY))


def assert_restores(archive, folder):
    restore_backup(restored := Home(folder / "config.toml", folder), archive)
    assert (restored.config_file.read_text(), len(journal_files(restored))) == ("max_slots = 9\n", 1)
    assert not list(folder.rglob(".topicbus-*"))


@pytest.mark.parametrize(
    "limit",
    [
        no_hard_links,
        no_rename_of_an_open_file,
        no_free_space_query,
        no_directory_sync,
        no_reading_of_the_directory,
    ],
)
def test_a_backup_is_whole_and_private(home, share, tmp_path, monkeypatch, limit):
    limit(monkeypatch, share)
    back_up(home, archive := share / "a.tar.gz")

    assert (os.listdir(share), archive.stat().st_mode & 0o777) == (["a.tar.gz"], 0o600)
    assert_restores(archive, tmp_path / "new")


def test_a_file_is_replaced_with_no_hard_links(share, monkeypatch):
    (path := share / "a").write_bytes(b"old")
    no_hard_links(monkeypatch, share)
    files.write_atomically(path, b"new")

    assert (os.listdir(share), path.read_bytes()) == (["a"], b"new")


def test_a_directory_sync_that_really_fails_is_an_error(share, monkeypatch):
    refuse(monkeypatch, os, "fsync", errno.EIO)
    with pytest.raises(OSError, match="Input/output"):
        files.sync_directory(share)


def test_a_restore_reaches_workspaces_on_another_disk(home, share, tmp_path, monkeypatch):
    back_up(home, archive := share / "a.tar.gz")
    refuse(monkeypatch, Path, "replace", errno.EXDEV, lambda source, target: source.name == "journal.db")
    assert_restores(archive, tmp_path / "new")


def test_a_backup_names_the_file_that_it_cannot_read(home, share):
    home.config_file.chmod(0)
    if os.access(home.config_file, os.R_OK):
        pytest.skip("this user can read every file")
    with pytest.raises(TopicbusError, match=r"Cannot read .*config\.toml: Permission denied"):
        back_up(home, share / "a.tar.gz")
    assert os.listdir(share) == []
