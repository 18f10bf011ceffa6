"""Saves the files that come with notices, so that the user can open them. Only the latest are kept."""

import contextlib
import shutil
import tempfile
from pathlib import Path

from topicbus_follower.attachments import safe_name
from topicbus_leader import api
from topicbus_protocol.messages import TerminalNotice
from topicbus_shared.base import free_space
from topicbus_shared.base.errors import TopicbusError
from topicbus_shared.base.files import writing_atomically
from topicbus_shared.config.home import Home

MAX_FILES = 100
MAX_BYTES = 500_000_000


def save_and_describe(home: Home, notice: TerminalNotice) -> str:
    """Saves the notice's file. Returns a line with its name and size, and where it is or why it is not."""
    name = " ".join(notice.file_name.split())
    described = f"📎 {name} ({_size(notice.file_size)})" if notice.file_id else f"📎 {name}"
    try:
        return f"{described}: {_save(home, notice)}"
    except (OSError, TopicbusError) as error:
        return f"{described} was not saved: {error.strerror if isinstance(error, OSError) else error}."


def _save(home: Home, notice: TerminalNotice) -> Path:
    root = home.state / "attach"
    root.mkdir(mode=0o700, exist_ok=True)
    free_space.require_room(root, notice.file_size)
    # In a new folder, the file keeps its own name and replaces nothing.
    path = Path(tempfile.mkdtemp(prefix="", dir=root)) / safe_name(notice.file_name)
    try:
        with writing_atomically(path, durable=False) as file:
            api.copy_notice_file(home, notice, file)
    except BaseException:
        shutil.rmtree(path.parent, ignore_errors=True)
        raise
    _remove_oldest(root)
    return path


def _remove_oldest(root: Path) -> None:
    folders = []
    for folder in root.iterdir():
        with contextlib.suppress(OSError):  # Another terminal may be removing it.
            size = sum(file.lstat().st_size for file in folder.iterdir())
            folders.append((folder.stat().st_mtime_ns, size, folder))
    total = 0
    for count, (_, size, folder) in enumerate(sorted(folders, reverse=True), 1):
        if (total := total + size) > MAX_BYTES or count > MAX_FILES:
            shutil.rmtree(folder, ignore_errors=True)


def _size(size: int) -> str:
    if size < 1000:
        return f"{size} B"
    return f"{size / 1e3:.0f} kB" if size < 999_500 else f"{size / 1e6:.1f} MB"
