"""A PostgreSQL server of the tests' own, on loopback. `pytest --store=postgres` runs the tests on it."""

import collections
import contextlib
import glob
import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.cluster import free_port
from tests.support.stores import SERVER_VARIABLE
from topicbus.testing import wait_for
from topicbus_leader.store.schema import STORE_SCHEMA
from topicbus_shared.db.postgres import tables
from topicbus_shared.db.postgres.connection import PostgresConnection

PASSWORD = "not-for-any-log"
_LENT_AT_ONCE = 3

_numbers = itertools.count()
_lent = collections.deque()


def program(name):
    """Finds one of the server's programs, which Debian keeps off PATH."""
    found = shutil.which(name) or max(glob.glob(f"/usr/lib/postgresql/*/bin/{name}"), default=None)
    assert found, "these tests need PostgreSQL's server programs"
    return found


def as_ordinary_user():
    """Options for `subprocess`, since the server refuses to run as root."""
    if os.getuid():
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


class PostgresServer:
    """Owns one server and its files. `wrapper` is a command that it is started through."""

    def __init__(self, host="127.0.0.1", *, is_durable=False, wrapper=()):
        self.folder = Path(tempfile.mkdtemp(prefix="topicbus-postgres-"))
        self.port = free_port()
        self.url = f"postgresql://topicbus:{PASSWORD}@{host}:{self.port}"
        self.process = None
        self._wrapper = wrapper
        self._settings = {
            "listen_addresses": host,
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 300,
            "fsync": "on" if is_durable else "off",
        }
        if user := as_ordinary_user():
            os.chown(self.folder, user["user"], user["group"])
        (self.folder / "password").write_text(PASSWORD)
        options = ["--no-sync", "--encoding=UTF8", "--no-locale", "--username=topicbus", "--pwfile=password"]
        command = [program("initdb"), *options, "data"]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True, **as_ordinary_user())
        (self.folder / "data/pg_hba.conf").write_text("host all all all password\n")

    def start(self):
        settings = [f"--{key}={value}" for key, value in self._settings.items()]
        command = [*self._wrapper, program("postgres"), "-D", "data", *settings]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                command, cwd=self.folder, stdout=log, stderr=log, start_new_session=True, **as_ordinary_user()
            )
        wait_for(self._answers)
        return self

    def stop(self, *, crash=False):
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self.process.wait()

    def close(self):
        self.stop(crash=True)
        shutil.rmtree(self.folder)

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with contextlib.suppress(psycopg.OperationalError), psycopg.connect(f"{self.url}/postgres"):
            return True


@contextlib.contextmanager
def shared_server():
    with contextlib.closing(PostgresServer()) as server:
        os.environ[SERVER_VARIABLE] = server.start().url
        yield


def create_database(server_url=None):
    """Returns the URL of an empty database."""
    server_url, name = server_url or os.environ[SERVER_VARIABLE], f"test_{os.getpid()}_{next(_numbers)}"
    with psycopg.connect(f"{server_url}/postgres", autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
    return f"{server_url}/{name}"


@contextlib.contextmanager
def new_database(server_url=None):
    """Gives the URL of an empty database, and then drops it."""
    yield (url := create_database(server_url))
    server_url, _, name = url.rpartition("/")
    with psycopg.connect(f"{server_url}/postgres", autocommit=True) as admin:
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


def query(url, sql, values=()):
    with contextlib.closing(PostgresConnection(url, 30)) as db:
        row = db.execute(sql, values).fetchone()
        return row and row[0]


class LentStore:
    """An empty store inside one transaction. Rolling that back is far cheaper than a new database."""

    def __init__(self, connection):
        self.connection = connection
        connection.execute("BEGIN")
        connection.defer("SELECT setval(oid, 1, false) FROM pg_class WHERE relkind = 'S'")
        connection.execute("UPDATE store SET id = ?", (os.urandom(8).hex(),))

    def __getattr__(self, name):
        assert self.connection, f"a test may use only its {_LENT_AT_ONCE} newest stores"
        return getattr(self.connection, name)

    def close(self):
        self.flush()

    def take_back(self):
        connection, self.connection = self.connection, None
        connection.execute("ROLLBACK")
        return connection


def lend_store():
    if len(_lent) == _LENT_AT_ONCE:
        connection = _lent.popleft().take_back()
    else:
        tables.migrate(connection := PostgresConnection(create_database(), 60), STORE_SCHEMA)
    _lent.append(store := LentStore(connection))
    return store


def flush_lent_stores():
    """Runs the statements that still wait, so that their errors are not missed."""
    for store in _lent:
        store.flush()
