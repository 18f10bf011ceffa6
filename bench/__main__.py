"""Measures topicbus beside the floor and a plain bot. See docs/explanation/performance.md."""

import argparse
import os
import platform
import sqlite3

from bench import (
    digest,
    failover,
    files,
    flood,
    footprint,
    history_search,
    hosts,
    markdown,
    report,
    restart,
    scale,
    send_budget,
    shared_store,
    sleep,
    speed,
)

PARTS = {
    part.__name__: part
    for part in (
        *(speed.latency, speed.repository, speed.burst, speed.backlog, speed.crowd, shared_store.postgres),
        *(footprint.idle, footprint.commands, failover.failover, footprint.soak),
        *(scale.workspaces, scale.history, history_search.search, markdown.markdown),
        *(failover.promotion, flood.flood, files.files, send_budget.budget, restart.restart),
        *(sleep.sleepers, sleep.waking, digest.digest, hosts.hosts),
    )
}

parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"By default, all of: {', '.join(PARTS)}")
parser.add_argument("--plot", metavar="FILE", help="Draw the latencies as SVG.")
options = parser.parse_args()
for name in set(options.parts) - PARTS.keys():
    parser.error(f"there is no part {name}")

print(
    f"{os.cpu_count()} cores, {platform.system()}, Python {platform.python_version()}, "
    f"SQLite {sqlite3.sqlite_version}"
)
for name in options.parts or PARTS:
    print()
    measured = PARTS[name]()
    if name == "latency" and options.plot:
        report.plot(measured, options.plot)
