"""No temporary file of ours stays, however its writer ends."""

import os
import signal
import subprocess
import sys

import pytest

from topicbus_shared.base.files import remove_leftovers, scratch_folder, write_atomically, writing_atomically

WRITER = """
import os, pathlib, sys
from topicbus_shared.base.files import write_atomically
if sys.argv[2] == "named":
    vars(os).pop("O_TMPFILE", None)
write_atomically(pathlib.Path(sys.argv[1]), b"new")
"""
linux_only = pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="needs files that have no name")


@pytest.fixture(params=["unnamed", "named"])
def kind(request, monkeypatch):
    """Temporary files as Linux has them, and as other systems do."""
    if request.param == "named":
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    return request.param


def die_writing(path, point, kind):
    env = os.environ | {"TOPICBUS_CRASH_AT": point}
    assert subprocess.run([sys.executable, "-c", WRITER, path, kind], env=env).returncode == -signal.SIGKILL


@pytest.mark.parametrize(
    ("point", "content"),
    [("file.write:after", b"old"), ("file.rename:before", b"old"), ("file.rename:after", b"new")],
)
def test_a_killed_write_leaves_a_whole_file_and_the_next_write_cleans_up(tmp_path, kind, point, content):
    (path := tmp_path / "a").write_bytes(b"old")
    die_writing(path, point, kind)
    assert path.read_bytes() == content
    if point == "file.rename:before":
        assert len(os.listdir(tmp_path)) == 2

    write_atomically(tmp_path / "b", b"other")
    assert sorted(os.listdir(tmp_path)) == ["a", "b"]


@linux_only
def test_a_new_file_has_no_name_until_it_is_whole(tmp_path):
    die_writing(tmp_path / "a", "file.write:after", "unnamed")
    assert os.listdir(tmp_path) == []


def test_an_interrupted_write_changes_nothing(tmp_path, kind):
    write_atomically(path := tmp_path / "a", b"old")
    with pytest.raises(KeyboardInterrupt), writing_atomically(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt

    assert (os.listdir(tmp_path), path.read_bytes(), path.stat().st_mode & 0o777) == (["a"], b"old", 0o600)


def test_what_is_in_use_or_the_user_s_is_no_leftover(tmp_path, kind):
    (tmp_path / ".topicbus-notes.new").touch()
    with scratch_folder(tmp_path) as folder, writing_atomically(tmp_path / "a") as file:
        file.write(b"whole")
        remove_leftovers(tmp_path)
        assert folder.is_dir()

    assert sorted(os.listdir(tmp_path)) == [".topicbus-notes.new", "a"]
    assert (tmp_path / "a").read_bytes() == b"whole"
