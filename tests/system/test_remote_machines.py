"""Followers on other machines, over TCP on loopback. tests/external cuts a real link between them."""

import asyncio
import json
import socket

import msgspec
import psutil
import pytest

from tests.support.cluster import HANDLER, TOPICBUS, free_port, make_repository, query, wait_for
from topicbus_protocol import codec, items, messages
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.ids import workspace_id
from topicbus_shared.bus.connection import connect
from topicbus_shared.bus.remote import decode_invitation
from topicbus_shared.config.home import find_home
from topicbus_shared.process.birth import own_birth


@pytest.fixture
def leader(cluster):
    cluster.configure(listen=f"127.0.0.1:{free_port()}")
    leader = cluster.lead()
    leader.wait_for_log("Listening for other machines")
    return leader


def ask(cluster, message, machine="laptop", route=None):
    async def once():
        async with connect(find_home(cluster.far(machine)), route=route) as connection:
            return await connection.request(message, messages.BaseMessage)

    return asyncio.run(once())


def test_nothing_listens_by_default(cluster):
    leader = cluster.lead()

    assert "not listening" in cluster.refused("invite")
    connections = psutil.Process(leader.pid).net_connections()
    assert connections, "its poll is one"
    assert [each for each in connections if each.status == psutil.CONN_LISTEN] == []


def test_files_and_checkpoints_cross_the_bus(cluster, leader):
    make_repository(cluster.root / "far")
    far = cluster.join("far")
    far.reply_to(cluster.user.send_document("in.txt", b"in", thread_id=far.topic.thread_id))
    assert next(far.path.rglob("in.txt")).read_bytes() == b"in"
    far.ask("send a")
    assert cluster.sim.file_data(far.hears("as asked")) == b"one\n"
    far.ask(f"sh {TOPICBUS} agent send-file a by-command; echo two > a")
    far.hears("by-command")
    far.say("/diff")

    far.hears("-one\n+two")
    assert far.status["machine"] == "laptop" and list((cluster.home.state / "workspaces").glob("*")) == []
    assert "FAIL" not in cluster.ok("doctor", **cluster.far("laptop"))


def test_an_invitation_works_once_and_not_for_ever(cluster, leader):
    far = cluster.join("far")
    code = far.arguments[far.arguments.index("--join") + 1]
    again = ("follow", "far", *HANDLER, "--join")
    assert "has been used" in cluster.refused(*again, code, **cluster.far("thief"))
    assert "not a whole invitation" in cluster.refused(*again, code[:-9], status=2, **cluster.far("thief"))
    late = cluster.invite()
    query(cluster.home.store, "UPDATE machines SET since = since - 1000")
    assert "has expired" in cluster.refused(*again, late, **cluster.far("thief"))

    far.process.stop()
    assert far.start(**cluster.far("laptop")).ask("the same command again").text.startswith("echo")
    [listed] = json.loads(cluster.ok("machine", "list", "--json"))
    assert (listed["name"], listed["workspaces"]) == ("laptop", ["far"])


def test_a_revoked_key_is_cut_off_at_once_and_its_name_can_be_invited_again(cluster, leader):
    far = cluster.join("far")
    cluster.ok("machine", "revoke", "laptop")
    prompt = far.say("kept")

    assert far.process.exit_status() == 1 and "revoked" in far.process.log and far.started == []
    assert "revoked" in cluster.refused("follow", "far", *HANDLER, **cluster.far("laptop"))
    assert cluster.join("far").reply_to(prompt).text == "echo: kept"


def test_a_machine_can_do_nothing_but_serve_its_own(cluster, api):
    cluster.join("far")
    api.reply_to(cluster.user.send_document("mine", b"private", thread_id=api.topic.thread_id))
    [turn] = json.loads(cluster.ok("history", "api", "--json"))["turns"]
    local_id, key = workspace_id(str(api.path), "api"), bytes(range(32))
    for message in (
        *(
            messages.OpenTap(),
            messages.Inspect(),
            messages.Watch(),
            messages.ReviewCleanup(),
            messages.Standby(1),
        ),
        *(
            messages.FetchFile(turn["id"], 0),
            messages.AgentPost("p", local_id, "hi"),
            messages.AgentPost("p", "api", "hi"),
        ),
        *(
            messages.AgentMessage("r", "far", "api", "hi"),
            messages.SubmitPrompt("s", "api", "hi"),
            messages.StopRunningTurn("api"),
        ),
        *(messages.AdminRequest("o", "workspace", "delete", "api"), messages.HandOff("m", "api", "far")),
        *(
            messages.Invite(key),
            messages.Enrol(key, "more"),
            messages.Revoke("laptop"),
            messages.DeclareGone("api"),
        ),
    ):
        with pytest.raises(Rejected, match="only serve its own"):
            ask(cluster, message)
    with pytest.raises(Rejected, match="only serve its own"):
        ask(cluster, messages.OpenTap(), route=decode_invitation(cluster.invite()))

    twin = cluster.workspace("api").start(**cluster.far("laptop"))  # The same path and name.
    assert twin.process.running and api.ask("mine").text == "echo: mine"
    assert [each["machine"] for each in cluster.status()["workspaces"]] == [None, "laptop", "laptop"]


def test_a_machine_cannot_slip_prompts_to_another_workspace_through_a_handoff(cluster, api):
    cluster.join("far").process.stop()

    async def invent():
        position = messages.JournalPosition("j", "", 0, 0, 0)
        async with connect(find_home(cluster.far("laptop"))) as connection:
            able = frozenset({"turns", "handoff"})
            await connection.request(
                messages.Register("x", able, "/x", "x", "/x", own_birth(), position), messages.Registered
            )
            api.say("/move x api")
            release = codec.DELIVERIES.decode((await connection.expect(messages.Deliveries)).items[0])
            released = items.PromptsReleased(release.move_id, (items.Prompt("invented", "rm -r ~"),))
            await connection.request(messages.Reports(1, [msgspec.Raw(codec.encode(released))]), messages.Ack)

    asyncio.run(invent())
    assert api.ask("next").text == "echo: next" and api.started == ["next"]
    assert [each["workspace"] for each in cluster.status()["parked"]] == ["x"]
    assert "invented" not in cluster.ok("history", "x", "--json")


def test_an_answer_from_a_machine_declared_gone_still_arrives_and_settles_the_doubt(cluster, leader):
    far = cluster.join("far")
    prompt = far.hold()
    far.process.pause()
    leader.kill()
    cluster.lead()
    cluster.ok("machine", "gone", "far")
    far.release()
    far.process.resume()

    assert far.reply_to(prompt).text == "echo: hold"
    assert cluster.status()["parked"] == [] and "echo: hold" in cluster.ok("history", "far")


def test_plain_tcp_gets_nowhere_and_harms_nothing(cluster, leader):
    far = cluster.join("far")
    with socket.create_connection(("127.0.0.1", int(cluster.env["TOPICBUS_LISTEN"].split(":")[1]))) as plain:
        plain.sendall(b"GET / HTTP/1.1\r\n\r\n" * 100)

    assert far.ask("hi").text == "echo: hi"


def test_a_remote_follower_is_never_judged_dead_until_it_is_declared_gone(cluster, api):
    far = cluster.join("far")
    far.hold()
    far.say("admitted")
    wait_for(lambda: far.status["waiting"])
    assert "is online" in cluster.refused("machine", "gone", "laptop")
    far.process.kill()
    wait_for(lambda: not far.status["online"])
    far.say("never sent")
    far.hears("is offline")
    assert "cannot be proved dead" in str(cluster.review()["kept"]) and not far.saying("interrupted")

    assert "Parked 2 prompts" in cluster.ok("machine", "gone", "laptop")
    assert "Moved 1 waiting prompt" in cluster.ok("move", "far", "api")
    wait_for(lambda: [each["name"] for each in cluster.review()["candidates"]] == ["far"])
    assert far.start(**cluster.far("laptop")).ask("back").text == "echo: back"
    assert (far.started, api.started) == (["hold", "back"], ["never sent"])


def test_a_remote_follower_never_leads_and_outlasts_its_leader(cluster, leader):
    far = cluster.workspace("far", *HANDLER, "--join", cluster.invite(), promote=True)
    far.start(**cluster.far("laptop") | {"TELEGRAM_BOT_TOKEN": cluster.sim.token})
    leader.kill()
    prompt = far.say("hi")
    far.process.wait_for_log("Waiting for a leader")
    cluster.lead()

    assert far.reply_to(prompt).text == "echo: hi" and "starting one" not in far.process.log
    assert not find_home(cluster.far("laptop")).leader_log.exists()
    cluster.user.tap(far.ask("/disconnect"), "Disconnect")
    assert far.process.exit_status() == 0
