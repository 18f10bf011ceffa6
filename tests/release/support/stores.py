"""SQLite stores as SQL text, which a reader can search and a test can relocate."""

import contextlib
import re
import sqlite3

_PRAGMAS = ("application_id", "user_version", "journal_mode")


def dump(path):
    with contextlib.closing(sqlite3.connect(path)) as db:
        pragmas = [f"PRAGMA {name}={db.execute(f'PRAGMA {name}').fetchone()[0]};" for name in _PRAGMAS]
        sql = "\n".join([*db.iterdump(), *pragmas, ""])
    # SQLite prints infinity as a word that it cannot read, and most timestamps with an exponent.
    sql = re.sub(r"(?<=[,-])Inf(?=,)", "9e999", sql)
    return re.sub(r"\b[0-9]\.[0-9]+e\+09\b", lambda found: repr(float(found[0])), sql)


def create(path, sql):
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.touch(mode=0o600)
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(f"PRAGMA synchronous=OFF; {sql}")
