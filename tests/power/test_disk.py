"""The disk loses what its rules say, no less and no more. `sync FILE` is an fsync of that file."""

import signal

import pytest

from tests.power.disk import PAGE_BYTES, Loss


@pytest.mark.parametrize(
    ("script", "losing_all", "losing_data"),
    [
        ("printf 2 > old", {"old": "1"}, {"old": "1"}),
        ("printf 2 > old; sync old; printf 3 > old", {"old": "2"}, {"old": "2"}),
        ("printf 2 > new; sync -d new", {"old": "1"}, {"old": "1", "new": "2"}),
        ("printf 2 > new; sync .", {"old": "1", "new": ""}, {"old": "1", "new": ""}),
        ("printf 2 > new; mv new old", {"old": "1"}, {"old": ""}),
        ("printf 2 > new; sync new; mv new old", {"old": "1"}, {"old": "2"}),
        ("printf 2 > new; sync new; mv new old; sync .", {"old": "2"}, {"old": "2"}),
        ("printf 2 > new; sync new; ln new link; rm new old", {"old": "1"}, {"link": "2"}),
        ("rm old; sync .", {}, {}),
        ("rm old; printf 2 > new; sync new", {"old": "1"}, {"new": "2"}),  # The inode is not used again.
        ("ln -s old link; sync .; rm link", {"old": "1", "link": "1"}, {"old": "1"}),
        ("mkdir d; printf 2 > d/f; sync d/f d", {"old": "1"}, {"old": "1", "d/f": "2"}),
        ("mkdir d; printf 2 > d/f; sync -f .; rm -r d", {"old": "1", "d/f": "2"}, {"old": "1"}),
    ],
)
def test_only_what_was_synced_is_left(disk, script, losing_all, losing_data):
    for loss, expected in ((Loss.ALL, losing_all), (Loss.DATA, losing_data)):
        assert disk.run("sh", "-ec", "rm -rf ./*; printf 1 > old; sync old .") == 0
        disk.left_after()
        assert disk.run("sh", "-ec", script) == 0
        assert disk.left_after(loss) == expected


@pytest.mark.parametrize(("then", "left"), [("pass", ""), ("os.fsync(os.open('.', 0))", "1")])
def test_a_write_out_needs_a_later_sync(disk, then, left):
    write = "import ctypes, os; file = os.open('new', os.O_WRONLY | os.O_CREAT); os.write(file, b'1')"
    write_out = "ctypes.CDLL(None).sync_file_range(file, ctypes.c_int64(0), ctypes.c_int64(0), 7)"
    disk.python(f"{write}; {write_out}; {then}")
    assert disk.left_after(Loss.DATA) == {"new": left}


def test_some_of_what_was_not_synced_may_be_left(disk):
    found = set()
    for seed in range(60):
        (disk.root / "old").write_text("a" * 2 * PAGE_BYTES)
        disk.switch_on()
        (disk.root / "old").write_text("b" * 2 * PAGE_BYTES)
        (disk.root / "new").touch()
        left = disk.left_after(Loss.SOME, seed)
        found |= {left["old"][::PAGE_BYTES], "new" in left}
        (disk.root / "new").unlink(missing_ok=True)
    assert found == {"aa", "ab", "ba", "bb", True, False}


def test_a_cut_comes_before_its_step(disk):
    disk.cut_after(2)
    assert disk.run("mkdir", "a", "b", "c", "d") == -signal.SIGKILL
    assert disk.cut_at == "mkdir c"
    assert sorted(path.name for path in disk.root.iterdir()) == ["a", "b"]


@pytest.mark.parametrize(("synchronous", "rows"), [("FULL", "3"), ("NORMAL", "0")])
def test_sqlite_keeps_a_commit_only_if_it_synced_the_wal(disk, synchronous, rows):
    start = "import os, sqlite3; db = sqlite3.connect('db', isolation_level=None);"
    disk.python(f"{start} db.executescript('PRAGMA journal_mode=WAL; CREATE TABLE t (n)'); db.close()")
    disk.left_after()
    inserts = f"PRAGMA synchronous={synchronous};" + "INSERT INTO t VALUES (1);" * 3
    disk.python(f"{start} db.executescript('{inserts}'); os._exit(0)")
    disk.left_after()
    disk.python(f"{start} assert db.execute('SELECT count(*) FROM t').fetchone()[0] == {rows}")
