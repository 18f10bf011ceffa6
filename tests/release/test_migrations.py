"""A released migration is never edited, so a new store and a migrated old one have the same layout."""

import contextlib
import re

from tests.release.support.cluster import Cluster, query
from tests.release.support.released_home import workspace_id


def layout(cluster):
    """Of the leader's store and a journal: the format's numbers, and the SQL of each table and index."""
    journal = cluster.state / "workspaces" / workspace_id(cluster.root / "web", "web") / "journal.db"
    found = {}
    for path in (cluster.store, journal):
        for pragma in ("application_id", "user_version"):
            found[path.name, pragma] = query(path, f"PRAGMA {pragma}")[0][0]
        for name, sql in query(path, "SELECT name, sql FROM sqlite_master WHERE sql IS NOT NULL"):
            found[path.name, name] = " ".join(re.findall(r"'[^']*'|\w+|\S", re.sub(r"--.*", "", sql)))
    return found


def open_stores(cluster):
    cluster.lead()
    cluster.follow("web")


def test_new_stores_are_laid_out_as_released_ones_are_once_opened(home, cluster, tmp_path):
    with contextlib.closing(Cluster(tmp_path)) as new:
        open_stores(new)
        fresh = layout(new)
    open_stores(cluster)  # Which applies the later migrations.

    assert fresh == layout(cluster)
