"""Everything works from any host, whichever leads, and each machine is called by its name."""

import contextlib
import json
import shutil
from types import SimpleNamespace

import psycopg
import pytest

from tests.postgres.hosts import HostMachine
from tests.support.cluster import HANDLER, SCRIPTED, TOPICBUS, free_port, make_repository, wait_for
from tests.support.desk import DeskTerminal, install_scripted_claude
from tests.support.machine import opened, set_up, start_up
from tests.support.racing import card_with, entrant_of, has_only_its_own_checkout
from tests.support.sandbox import need_sandbox
from tests.support.terminal import Terminal
from topicbus_shared.base.ids import workspace_id
from topicbus_shared.bus.remote import read_remote
from topicbus_shared.config.home import find_home
from topicbus_shared.config.host_file import read_host_file

pytestmark = pytest.mark.postgres


@pytest.fixture
def desk(cluster):
    cluster.configure(lease=2, frozen_after=0)
    return HostMachine(cluster, "desk", is_first=True)


@pytest.fixture
def attic(cluster):
    return HostMachine(cluster, "attic")


def states(cluster):
    return {each["name"]: each["state"] for each in cluster.status()["hosts"]}


def open_api_on(cluster, machine, slot):
    """Gives the topic the machine's name, since both workspaces have the same one."""
    cluster.user.say("/open api")
    choice = wait_for(lambda: [each for each in cluster.outside_topics() if "attic" in each.buttons])[-1]
    assert choice.buttons == ["desk", "attic", "Cancel"]
    cluster.tap(choice, machine)
    wait_for(
        lambda: (slot, True) in [(each["slot"], each["online"]) for each in cluster.status()["workspaces"]]
    )
    cluster.ok("workspace", "update", slot, "--title", machine)
    return opened(cluster, machine, "code/api")


@pytest.mark.long
def test_two_hosts_under_up_serve_the_same_path_through_a_failover(cluster, desk, attic):
    cluster.env |= set_up(cluster, "api", "web")
    attic.home.state.mkdir()
    shutil.copy(desk.home.config_file, attic.home.config_file)
    desk.up(), attic.up()

    first, second = open_api_on(cluster, "desk", "A"), open_api_on(cluster, "attic", "B")
    assert first.hears(f"{first.path} on desk") and second.hears(f"{first.path} on attic")

    own_id = {"TOPICBUS_WORKSPACE": workspace_id(str(first.path), "api")}

    def each_agent_reaches_its_own_topic(when):
        desk.ok("agent", "notify", f"desk {when}", **own_id)
        attic.ok("agent", "notify", f"attic {when}", **own_id)
        assert first.hears(f"desk {when}") and second.hears(f"attic {when}")

    each_agent_reaches_its_own_topic("before")
    attic.ok("agent", "message", "A", "hello", **own_id)
    first.hears("From the agent of api")
    attic.ok("workspace", "open", "web", "--machine", "desk")
    web = opened(cluster, "web")
    assert web.status["machine"] == "desk"
    second.say_and_hear("/branch idea", "api-idea is open")
    idea = opened(cluster, "api-idea", "code/api.worktrees/idea")
    assert "is on attic" in desk.refused("workspace", "remove-worktree", "api-idea", "--yes")
    shown = attic.ok("status")
    assert "on desk, epoch 1" in shown and "Machine attic (this one): standing by" in shown
    topics = cluster.topic_names()

    desk.power_off()
    assert second.ask("two").text.startswith("echo: two")
    waiting = first.say("two")
    assert states(cluster) == {"desk": "off", "attic": "leading"}
    assert json.loads(attic.ok("cleanup", "--json"))["candidates"] == []

    desk.up()
    assert first.reply_to(waiting).text.startswith("echo: two")
    each_agent_reaches_its_own_topic("after")
    assert "echo: two" in desk.ok("history", "B") and "echo: three" in desk.ok("send", "B", "three", "--wait")
    assert cluster.topic_names() == topics
    attic.ok("workspace", "remove-worktree", "api-idea", "--yes")
    assert not idea.path.exists()
    assert "leader or standby" in desk.ok("restart")
    assert web.ask("four").text.startswith("echo: four")


def test_a_follower_that_died_on_a_standby_is_recovered_once_that_leads(cluster, desk, attic):
    desk.start(), attic.start()
    api = attic.follow("api")
    api.hold()
    api.process.kill()
    api.has_status(online=False)
    assert "cannot be proved dead" in cluster.review()["kept"][0]["reason"]

    desk.process.stop()

    api.hears("Its follower died")
    assert "attic, which leads" in attic.refused("machine", "gone", "attic")


def test_a_standby_makes_its_own_projects_and_workspaces(cluster, desk, attic):
    cluster.configure(max_slots=1)
    desk.start(), attic.start()
    make_repository(cluster.root / "api")
    for host in (desk, attic):
        host.ok("project", "create", "api")
    attic.ok("project", "update", "./api", "--title", "upstairs")
    projects = json.loads(attic.ok("project", "list", "--json"))
    assert {each["machine"]: each["title"] for each in projects} == {"desk": "api", "attic": "upstairs"}
    assert "not a directory on this machine" in attic.refused("workspace", "create", "missing")
    assert "runs on attic" in attic.ok("workspace", "create", "api")

    api = attic.follow("api")
    assert api.status["project"] == "upstairs" and api.ask("one").text == "echo: one"
    api.has_status(unsent=0)
    api.process.stop()
    assert attic.follow("web").status["slot"] == "A"  # It has evicted the other.


def test_the_first_host_can_be_declared_gone_and_removed(cluster, desk, attic):
    desk.start(), attic.start()
    api = desk.follow("api")
    assert "desk is running" in attic.refused("machine", "revoke", "desk")
    api.process.kill()
    api.has_status(online=False)
    desk.process.stop()
    wait_for(lambda: states(cluster) == {"desk": "off", "attic": "leading"})

    assert "api is declared gone" in attic.ok("machine", "gone", "desk")
    listed = json.loads(attic.ok("machine", "list", "--json"))
    assert [(each["name"], each["host"], each["workspaces"]) for each in listed] == [
        ("desk", "off", ["api"]),
        ("attic", "leading", []),
    ]
    assert "Only desk sets `owner`" in attic.refused("machine", "revoke", "desk")
    attic.process.stop()
    attic.env["TOPICBUS_OWNER"] = cluster.env["TOPICBUS_OWNER"]
    attic.start()
    assert "`send_rate`, so the default applies" in attic.ok("machine", "revoke", "desk")
    wait_for(lambda: attic.process.log.count("Leading") == 2)
    assert states(cluster) == {"attic": "leading"} and api.status["machine"] == "desk"
    assert "shares the store" in attic.refused("invite", "--name", "desk")

    desk.start()
    assert read_host_file(desk.home).scope == ""
    assert desk.follow("api").ask("back").text == "echo: back" and cluster.topic_names() == ["api"]


def test_joined_machines_follow_a_failover_to_a_host_that_came_later(cluster, desk, attic):
    desk.start()
    early = cluster.join("early")
    attic.start()
    laptop = find_home(cluster.env | cluster.far("laptop"))
    wait_for(lambda: read_remote(laptop).others == (attic.env["TOPICBUS_LISTEN"],))
    code = json.loads(attic.ok("invite", "--json"))["code"]

    desk.process.kill()

    assert early.ask("one").text == "echo: one"
    late = cluster.workspace("late", *HANDLER, "--join", code).start(**cluster.far("tablet"))
    assert late.ask("one").text == "echo: one"


def test_status_says_what_is_wrong_with_a_host_or_the_store(cluster, desk, attic):
    desk.start(), attic.start()
    attic.process.kill()  # So that it does not publish its clock again.
    with contextlib.closing(psycopg.connect(url := cluster.env["TOPICBUS_STORE"], autocommit=True)) as db:
        db.execute("UPDATE hosts SET clock_ahead_s = -90, seen_at = seen_at + 3600 WHERE name = 'attic'")
    assert "The clock of attic is 90 s behind" in desk.ok("status")

    down = {"TOPICBUS_STORE": f"postgresql://topicbus@127.0.0.1:{free_port()}/{url.rpartition('/')[2]}"}
    shown = attic.ok("status", **down)
    assert "Leader: unknown" in shown and "messages wait at Telegram" in shown and "No workspace" not in shown
    assert json.loads(attic.ok("status", "--json", **down))["store_reachable"] is False


def test_a_joined_supervisor_with_no_follower_follows_a_failover(cluster, desk, attic):
    desk.start()
    cluster.join("first").process.stop()
    env = set_up(cluster, "api", machine="laptop")
    start_up(cluster, env, "laptop")
    attic.start()
    wait_for(lambda: read_remote(find_home(cluster.env | env)).others)

    desk.process.stop()
    attic.process.wait_for_log("Leading")

    assert "api is open" in attic.ok("workspace", "open", "api", "--machine", "laptop")


def test_a_standby_says_why_it_cannot_reach_the_leader(cluster, desk, attic):
    desk.env["TOPICBUS_LISTEN"] = ""
    desk.start()
    attic.process = cluster.spawn("leader", **attic.env)

    wait_for(lambda: "desk has the lease, and has no `listen`" in attic.ok("status"))
    shown = attic.ok("status")
    assert "on desk, epoch 1" in shown and "desk has no `listen` setting" in shown


def test_a_standby_s_terminals_reach_the_right_one_of_two_workspaces_with_one_path(cluster, desk, attic):
    install_scripted_claude(cluster)
    desk.start(), attic.start()
    desk.follow("api")
    desk.ok("workspace", "update", "A", "--title", "first")
    first = opened(cluster, "first", "api")
    second = attic.follow("api", "--agent", "claude")
    second.say_and_hear("phone", "echo: phone")
    second.say_and_hear("/desk", "run this on attic")
    tap = cluster.spawn("tap", "--json", **attic.env)
    tap.wait_for_log("Listening")

    with DeskTerminal(cluster, "api", **attic.env) as terminal:
        terminal.shows("so far: [phone;]")
        cluster.tap(second.hears("at the desk on attic"), "Take back")
        assert terminal.status() == 0
    with Terminal(SimpleNamespace(env=cluster.env | attic.env), "attach", "A") as terminal:
        terminal.enter("typed upstairs")
        terminal.shows("echo: typed upstairs")

    assert first.hears("echo: typed upstairs") and not first.saying("at the desk")
    tap.wait_for_log("ended")


def test_a_sandboxed_agent_on_a_standby_reaches_its_own_topic(cluster, desk, attic):
    need_sandbox()
    desk.start(), attic.start()
    api = attic.follow("api", "--acp", SCRIPTED, "--sandbox")
    tools = f"{TOPICBUS} agent notify inside; {TOPICBUS} agent send-file steps attached"
    (api.path / "steps").write_text(json.dumps([["spawn", "tool", ["sh", "-c", tools]], ["listen"]]))

    api.say("play steps")

    assert api.hears("📣 inside") and api.hears("attached")


@pytest.mark.long
def test_a_race_runs_on_a_standby(cluster, desk, attic):
    cluster.env |= set_up(cluster, "api")
    attic.home.state.mkdir()
    shutil.copy(desk.home.config_file, attic.home.config_file)
    desk.start(), attic.up()
    attic.ok("workspace", "open", "code/api")
    api = opened(cluster, "api")
    api.say("/race one one: hold")
    card_with(api, "one · working", "one.2 · working")
    second = entrant_of(cluster, "one.2")
    (second.path / "new").write_text("fresh\n")
    second.release()

    cluster.tap(card_with(api, button="Keep one.2"), "Keep one.2")
    cluster.tap(api.hears("Remove the race's agents?"), "Remove all")

    api.hears("The race is over")
    assert (api.path / "new").read_text() == "fresh\n" and has_only_its_own_checkout(api.path)
    assert cluster.topic_names() == ["api"]
