"""Puts a release's home into a test's cluster, as if that release had been killed there a while ago.

The fixtures name one directory, one host and one moment. Loading replaces those, and nothing else:

- The directory, and so each workspace's id, which is a digest of its path and its name.
- The host. The boot stays another one, so every process in the fixtures is provably dead.
- Every timestamp, by the same amount, so that nothing has expired however old the fixtures are.
- The ids of the user's files, which each simulator makes at random.
"""

import hashlib
import json
import re
import shutil
import socket
import sys
import time
from pathlib import Path

from tests.release.support import chat, stores
from tests.release.support.cluster import free_port, make_repository

FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASES = sorted(path for path in FIXTURES.iterdir() if path.is_dir())

_TIMESTAMP = re.compile(r"(?<![\w.-])[0-9]{10}(?!\w)")
_BLOB = re.compile(r"X'([0-9A-F]*)'")


def workspace_id(path, name, machine=""):
    local_id = _digest("workspace", str(path), name)
    return _digest("machine", machine, local_id) if machine else local_id


class ReleasedHome:
    """Owns the replacements for one cluster. Making one rebuilds the chat and the workspaces' directories."""

    def __init__(self, release, cluster, age_s=2 * 3600):
        self.release, self.cluster = release, cluster
        self.facts = json.loads((release / "facts.json").read_text())
        self._shift_s = int(time.time() - self.facts["made_at"]) - age_s
        self._new_ids = {}
        for name, old in self.facts["workspaces"].items():
            for machine in {"", old["machine"]}:
                old_id = workspace_id(old["path"], name, machine)
                self._new_ids[old_id] = workspace_id(cluster.root / name, name, machine)
            (cluster.root / name).mkdir()
        self._new_ids |= chat.rebuild(cluster, self.read_json("chat.json"))
        cluster.sim.restart_update_ids(self.facts["next_update_id"])
        self._old_messages = {message.message_id: message for message in cluster.messages()}

    def install_stores(self):
        for source in sorted((self.release / "homes").rglob("*")):
            if source.is_dir():
                continue
            target = self.cluster.root / self._relocate(str(source.relative_to(self.release / "homes")))
            if source.suffix == ".sql":
                stores.create(target.with_suffix(".db"), self._relocate_sql(source.read_text()))
            else:
                target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                target.touch(mode=0o600)
                target.write_text(source.read_text())
        return self

    def relocate_restored_stores(self):
        """Does the same to the stores that `topicbus restore` has just written."""
        state = self.cluster.state
        dumps = {str(path): stores.dump(path) for path in state.rglob("*.db")}
        shutil.rmtree(state / "workspaces")
        self.cluster.store.unlink()
        for path, sql in dumps.items():
            stores.create(Path(self._replace_ids(path)), self._relocate_sql(sql))

    def install_repository(self):
        """The checkpoints name trees by their contents, so a new repository can hold the same ones."""
        make_repository(self.cluster.root / "api", "first", "second")

    def listen_for_the_other_machine(self):
        address = f"127.0.0.1:{free_port()}"
        self.cluster.configure(listen=address)
        remote = self.cluster.root / "laptop/remote.json"
        remote.write_text(json.dumps(json.loads(remote.read_text()) | {"address": address}))

    def read_json(self, name):
        return json.loads(self._relocate((self.release / name).read_text()))

    def message(self, name):
        """A message that the fixtures name, with the buttons that the release gave it."""
        return self._old_messages[self.facts["messages"][name]]

    def new_messages(self, topic=None):
        """What the bot has sent since the release stopped: everywhere, or in the topic of this name."""
        cluster = self.cluster
        threads = [each.thread_id for each in cluster.sim.topics(cluster.chat_id) if each.name == topic]
        return [
            message
            for message in cluster.messages()
            if message.from_bot and message.message_id not in self._old_messages
            if topic is None or message.thread_id in threads
        ]

    def _replace_ids(self, text):
        for old, new in self._new_ids.items():
            text = text.replace(old, new)
        return text

    def _shift_time(self, found):
        is_time = abs(int(found[0]) - self.facts["made_at"]) < 7 * 86_400
        return str(int(found[0]) + self._shift_s) if is_time else found[0]

    def _relocate(self, text):
        text = _TIMESTAMP.sub(self._shift_time, text)
        text = self._replace_ids(text).replace(self.facts["host"], _this_host())
        return text.replace(self.facts["root"], str(self.cluster.root))

    def _relocate_sql(self, sql):
        def relocate_blob(found):
            text = bytes.fromhex(found[1]).decode("latin-1")
            # MessagePack stores each string's length. Ids keep theirs, and paths there are only shown.
            text = self._relocate(text) if text.startswith("{") else self._replace_ids(text)
            return f"X'{text.encode('latin-1').hex().upper()}'"

        return _BLOB.sub(relocate_blob, self._relocate(sql))


def _digest(*parts):
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]


def _this_host():
    """As a birth identity has it."""
    machine_id = Path("/etc/machine-id")
    has_id = sys.platform == "linux" and machine_id.exists()
    return f"{socket.gethostname()} {machine_id.read_text().strip() if has_id else ''}".strip()
