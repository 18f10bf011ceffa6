import itertools
import json
import tarfile
import tomllib

import psycopg
import pytest

from tests.postgres.hosts import HostMachine
from tests.support.cluster import HANDLER, free_port, query
from tests.support.postgres import PASSWORD, new_database
from topicbus.testing import wait_for

pytestmark = pytest.mark.postgres


def use_sqlite(cluster):
    """Leaves a stopped leader's file, with one answered prompt and one that waits."""
    del cluster.env["TOPICBUS_STORE"]
    leader, api = cluster.lead(), cluster.follow("api")
    api.ask("one")
    api.process.stop()
    cluster.ok("send", "api", "waits")
    leader.stop()
    return api


def goes_on(cluster, api, **env):
    cluster.lead(**env)
    api.start(**env)
    assert api.ask("two").text == "echo: two"
    assert api.started == ["one", "waits", "two"]
    assert json.loads(cluster.ok("parked", "--json", **env)) == []
    assert cluster.topic_names() == ["api"]


def test_a_joined_machine_keeps_working_and_the_setting_is_written(cluster, database):
    cluster.configure(listen=f"127.0.0.1:{free_port()}")
    api = use_sqlite(cluster)
    leader, far = cluster.lead(), cluster.join("far")
    assert "A leader runs on this machine" in cluster.refused("store", "copy", database)
    leader.stop()

    said = cluster.ok("store", "copy", database)

    (retired,) = cluster.home.state.glob("leader.db*")
    assert str(retired) in said and PASSWORD not in said
    assert tomllib.loads(cluster.home.config_file.read_text())["store"] == database
    assert "The store is in the database" in cluster.ok("store", "copy")
    cluster.lead()
    assert far.ask("still here").text == "echo: still here"
    assert api.start().ask("two").text == "echo: two"
    assert "echo: one" in cluster.ok("history", "api")
    turn = json.loads(cluster.ok("history", "api", "--json"))["turns"][0]
    assert "delivery" in cluster.ok("trace", turn["id"])


def test_a_running_host_or_data_stops_a_copy_and_an_unused_store_does_not(cluster, database):
    api, other = use_sqlite(cluster), cluster.far("other") | {"TELEGRAM_BOT_TOKEN": cluster.sim.token}
    early = cluster.lead(**other, TOPICBUS_STORE=database, TOPICBUS_MACHINE="attic")
    assert "runs on attic" in cluster.refused("store", "copy", database)
    early.stop()
    with new_database() as used:
        with psycopg.connect(used) as db:
            db.execute("CREATE TABLE events (note TEXT)")
        assert "a database of its own" in cluster.refused("store", "copy", used)
    cluster.ok("backup", "old.tgz")

    cluster.ok("store", "copy", TOPICBUS_STORE=database)

    cluster.ok("--profile", "old", "restore", "old.tgz")
    assert "with data" in cluster.refused("--profile", "old", "store", "copy", database)
    goes_on(cluster, api)  # Without the variable: host.json has the URL.


@pytest.mark.long
@pytest.mark.parametrize("target", ["postgres", "sqlite"])
def test_a_copy_that_is_killed_anywhere_leaves_one_store(cluster, database, target):
    api = use_sqlite(cluster)
    there, back = (database, "sqlite") if target == "postgres" else ("sqlite", database)
    interrupted = 0
    for count, side in ((count, side) for count in itertools.count(1) for side in ("before", "after")):
        cluster.ok("store", "copy", back)
        done = cluster.run("store", "copy", there, TOPICBUS_CRASH_AT=f"file.rename:{side}:{count}")
        if done.returncode == 0:
            break
        assert done.returncode == -9, done.stderr
        if cluster.home.moving_store.exists():
            interrupted += 1
            assert "was interrupted" in cluster.refused("leader", status=2)
        with psycopg.connect(database) as db:
            is_live = db.execute("SELECT to_regclass('store') IS NOT NULL AND to_regclass('retired') IS NULL")
            assert not (is_live.fetchone()[0] and cluster.home.store.exists())
    assert interrupted == 2  # Before the commit, and after it.
    goes_on(cluster, api)


def test_a_later_host_goes_back_with_its_workspaces_and_the_bots_settings(cluster, database):
    desk = HostMachine(cluster, "desk", is_first=True).start()
    attic = HostMachine(cluster, "attic").start()
    api, web = desk.follow("api"), attic.follow("web")
    web.ask("one")
    api.process.stop(), web.process.stop(), attic.process.stop()
    assert "runs on desk" in cluster.refused("store", "copy", "sqlite", **attic.env)
    desk.process.stop()

    said = attic.ok("store", "copy", "sqlite")

    assert "Unset TOPICBUS_STORE" in said and "desk must now join" in said
    assert "moved to SQLite on attic" in desk.refused("leader")
    attic.env["TOPICBUS_STORE"] = ""
    attic.start()
    cluster.configure(home=attic.home.state, store="")  # Where the cluster reads the status.
    assert web.start(**attic.env).ask("two").text == "echo: two"
    web.process.kill()  # Only the leader's own machine can prove a follower dead.
    wait_for(lambda: not query(attic.home.store, "SELECT count(*) FROM links WHERE NOT recovered"))
    attic.process.stop()

    # The retired database takes the store again, and each host has its workspaces.
    cluster.configure(home=desk.home.state, store=database)
    attic.ok("store", "copy", database)
    attic.start(), desk.start()
    assert api.start(**desk.env).ask("three").text == "echo: three"
    assert web.start(**attic.env).ask("four").text == "echo: four"
    assert cluster.topic_names() == ["api", "web"]


def test_after_the_first_host_goes_back_another_joins_it_and_keeps_its_workspaces(cluster):
    desk = HostMachine(cluster, "desk", is_first=True).start()
    attic = HostMachine(cluster, "attic").start()
    web = attic.follow("web")
    web.ask("one")
    web.process.stop(), attic.process.stop(), desk.process.stop()

    desk.ok("store", "copy", "sqlite")
    del cluster.env["TOPICBUS_STORE"]
    desk.start()
    attic.home.host_file.unlink()
    web = cluster.workspace("web", *HANDLER, "--join", cluster.invite("--name", "attic"))

    assert web.start(**attic.env).ask("two").text == "echo: two"
    assert cluster.topic_names() == ["web"]


@pytest.mark.parametrize("engine", ["postgres", "sqlite"])
def test_a_later_hosts_backup_restores_on_either_engine(cluster, database, engine):
    desk = HostMachine(cluster, "desk", is_first=True).start()
    attic = HostMachine(cluster, "attic").start()
    attic.home.config_file.write_text(f'# store = "{database}"\nstore = "{database}"\n')
    web = attic.follow("web")
    web.ask("one")
    cluster.ok("backup", "all.tgz", **attic.env)
    with tarfile.open(cluster.root / "all.tgz") as tar:
        assert not [each.name for each in tar if PASSWORD.encode() in tar.extractfile(each).read()]
    web.process.stop(), attic.process.stop(), desk.process.stop()

    fresh = HostMachine(cluster, "fresh")
    assert "with data" in cluster.refused("restore", "all.tgz", **fresh.env)
    with new_database() as empty:
        fresh.env["TOPICBUS_STORE"] = empty if engine == "postgres" else ""
        cluster.ok("restore", "all.tgz", **fresh.env)
        assert fresh.home.store.exists() == (engine == "sqlite")
        fresh.start()
        cluster.configure(home=fresh.home.state, store=fresh.env["TOPICBUS_STORE"])
        assert web.start(**fresh.env).ask("two").text == "echo: two"
        assert "echo: one" in cluster.ok("history", "web", **fresh.env)
        assert cluster.topic_names() == ["web"]
        web.process.stop(), fresh.process.stop()


def test_init_and_doctor_on_a_second_machine(cluster, database):
    HostMachine(cluster, "desk", is_first=True).start()
    attic = HostMachine(cluster, "attic")

    said = cluster.ok("init", "--no-wait", **attic.env)
    assert "has the bot's owner" in said and "t.me" not in said
    assert tomllib.loads(attic.home.config_file.read_text())["machine"] == "attic"

    def findings(**env):
        checks = json.loads(cluster.run("doctor", "--json", **attic.env | env).stdout)["checks"]
        return {each["check"]: each for each in checks}

    found = findings()
    assert [
        name for name in ("database", "listen", "clock", "hosts", "topics") if not found[name]["ok"]
    ] == []
    assert "desk runs" in found["hosts"]["text"] and "not synchronous" in found["replication"]["text"]
    assert "fsync off" in found["durability"]["text"]  # As the tests' server has it.
    assert all(
        "limit" not in call.params or int(call.params["limit"]) > 1
        for call in cluster.sim.calls("getUpdates")
    )
    wrong = findings(TOPICBUS_STORE=database.replace(PASSWORD, "Wrong-Secret"))["database"]
    assert "password authentication failed" in wrong["fix"] and "Wrong-Secret" not in str(wrong)


def test_init_pairs_the_first_machine(cluster):
    init = cluster.spawn("init", "--wait", TOPICBUS_OWNER="")
    init.wait_for_log("Waiting")
    code = init.log.partition("?start=")[2].split()[0]
    cluster.user.say(f"/start {code}")
    wait_for(lambda: "Paired with user" in init.log)


def test_a_copy_that_differs_is_not_kept(cluster, database):
    cluster.lead().stop()
    cluster.home.host_file.unlink()  # Or the home would go on with the database.
    api = use_sqlite(cluster)
    with psycopg.connect(database) as db:
        db.execute("ALTER TABLE events ALTER COLUMN at TYPE REAL")  # It rounds each time.

    assert "`events` differs" in cluster.refused("store", "copy", database)

    with psycopg.connect(database) as db:
        assert db.execute("SELECT count(*) FROM workspaces").fetchone() == (0,)
    goes_on(cluster, api)
