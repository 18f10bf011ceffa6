"""Rules about the source that neither ruff, mypy nor import-linter can state."""

import ast
import functools
import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGES = {
    name: ROOT / name / f"topicbus_{name}"
    for name in ("protocol", "shared", "leader", "follower", "simulator")
} | {"topicbus": ROOT / "topicbus"}
SQL = re.compile(
    r"\b(SELECT .+ FROM|INSERT (OR \w+ )?INTO|REPLACE INTO|UPDATE \w+ SET|DELETE FROM|CREATE TABLE)\b"
)


@functools.cache
def sources():
    return {file: file.read_text() for package in PACKAGES.values() for file in package.rglob("*.py")}


def test_each_type_name_is_defined_once():
    names = Counter(name for text in sources().values() for name in re.findall(r"(?m)^class _?(\w+)", text))

    assert names["TurnRecord"] == 1
    assert [name for name, count in names.items() if count > 1] == []


def test_sql_is_only_in_the_packages_of_the_stores():
    folders = {file.parent for file, text in sources().items() if SQL.search(text)}

    assert folders == {
        PACKAGES["leader"] / "store",
        PACKAGES["shared"] / "journal",
        PACKAGES["shared"] / "db",
        PACKAGES["shared"] / "db/postgres",
    }


def test_the_leader_s_api_imports_at_run_time_what_it_declares_to_mypy():
    from topicbus_leader import api

    tree = ast.parse(Path(api.__file__).read_text())
    declared = [
        alias.asname for node in ast.walk(tree) for alias in getattr(node, "names", ()) if alias.asname
    ]

    assert "read_status" in declared
    assert [name for name in declared if not hasattr(api, name)] == []


def test_the_architecture_page_names_only_files_that_exist():
    named = set(re.findall(r"`((?:\w+/)+\w+\.py)`", (ROOT / "docs/explanation/architecture.md").read_text()))

    def exists(path):
        package, _, rest = path.partition("/")
        return (PACKAGES[package] / rest if package in PACKAGES else PACKAGES["leader"] / path).exists()

    assert "telegram/poller.py" in named
    assert [path for path in named if not exists(path)] == []
