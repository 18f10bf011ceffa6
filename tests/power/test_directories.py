"""A synced file must not be lost with the new directory that holds it."""

HOME = """
from topicbus_shared.config.home import find_home, make_private
home = find_home({})
"""


def test_a_new_home_keeps_its_key_and_stores(disk):
    disk.python(f"""{HOME}
import os
from topicbus_shared.bus.keys import ensure_key
from topicbus_shared.db.sqlite import Schema, open_for_writing
make_private(home.state)
ensure_key(home.bus_key)
make_private(home.workspace("w"))
journal = open_for_writing(home.workspace("w") / "journal.db", Schema(1, ()), check=False)
journal.execute("UPDATE store SET id = 'a commit'")
os._exit(0)
""")
    left = disk.left_after()
    assert len(left[".local/state/topicbus/bus.key"]) > 32
    assert left[".local/state/topicbus/workspaces/w/journal.db"].startswith("SQLite")
    assert "a commit" in left[".local/state/topicbus/workspaces/w/journal.db-wal"]


def test_a_home_that_another_process_has_just_made_is_kept(disk):
    disk.python(f"""{HOME}
from topicbus_shared.bus.keys import ensure_key
home.state.mkdir(parents=True)
make_private(home.state)
ensure_key(home.bus_key)
""")
    assert list(disk.left_after()) == [".local/state/topicbus/bus.key"]


def test_a_first_config_is_kept(disk):
    disk.python(f"""{HOME}
from topicbus_shared.config.file import write_settings
write_settings(home, {{"owner": 42}})
""")
    assert "\nowner = 42" in disk.left_after()[".config/topicbus/config.toml"]


def test_a_received_file_is_kept(disk):
    disk.python("""
from pathlib import Path
from topicbus_follower.inbox import Inbox
inbox = Inbox(Path.cwd(), Path.cwd())
inbox.save(inbox.folder / "prompt" / "notes.txt", b"notes")
""")
    kept = {".topicbus/.gitignore": "*\n", ".topicbus/inbox/prompt/notes.txt": "notes"}
    assert disk.left_after().items() >= kept.items()
