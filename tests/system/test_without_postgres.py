"""Nobody who leaves `store` unset needs psycopg."""

import pytest

pytestmark = [pytest.mark.sqlite, pytest.mark.installed]


def test_a_bot_on_sqlite_imports_no_psycopg(cluster):
    (trap := cluster.root / "trap").mkdir()
    (trap / "psycopg.py").write_text("open(__file__ + '.imported', 'w').close()\nraise ImportError\n")
    cluster.env["PYTHONPATH"] += f":{trap}"

    cluster.lead()
    assert cluster.follow("api").ask("one").text == "echo: one"
    assert "api" in cluster.ok("status") and "one" in cluster.ok("history", "api")
    assert not list(trap.glob("*.imported"))

    other = {"TOPICBUS_HOME": str(cluster.root / "other"), "TOPICBUS_STORE": "postgresql://127.0.0.1:1/none"}
    assert "the postgres extra" in cluster.run("status", **other).stderr
    assert list(trap.glob("*.imported"))
