"""What a user does while one process is armed to die. Each reaches the points that the plan gives it."""

import asyncio
import contextlib
import json
import re
import shutil
import time
from pathlib import Path

from tests.chaos import checker
from tests.chaos.checker import Moment
from tests.support import machine
from tests.support.cluster import HANDLER, SCRIPTED, free_port, git, make_repository, query
from topicbus_shared.base.errors import TopicbusError

UNCHECKED = "The scenario has made its own checks, since the checker knows only plain echoes."


def prompts(rig, *runner):
    rig.lead()
    api = rig.follow("api", *runner)
    for text in ("one", "two" if runner else "long two", "three"):
        rig.say(api, text)


def agent(rig):
    prompts(rig, "--acp", SCRIPTED)


def flood(rig):
    rig.cluster.sim.fail("429", "sendMessage", when=lambda params: params["text"] == "echo: one")
    prompts(rig)


def approval(rig):
    rig.lead()
    api = rig.follow("api", "--acp", SCRIPTED)
    api.say("ask")
    if rig.role == "leader":
        rig.cluster.user.tap(rig.until(lambda: api.saying("Delete the build"))[0], "Reject")
        rig.until(lambda: api.saying("chose n") and api.saying("🚫 Reject"))
        assert len({m.text.removesuffix(checker.REPEAT) for m in api.saying("chose")}) == 1
    else:
        rig.until(lambda: api.saying("interrupted"))
        shown = api.saying("Delete the build")
        assert bool(shown) == (rig.point == "turn.report:after")
        assert not any(message.buttons for message in shown)
    assert api.started == ["ask"]
    rig.until(lambda: rig.crashed)
    return UNCHECKED


def usage_limit(rig):
    """The failed turn runs again once, before the prompt that waited."""
    rig.lead()
    api = rig.follow("api", "--acp", SCRIPTED)
    (api.path / "name").write_text("@agentclientprotocol/claude-agent-acp")
    usage = {
        "used": 1,
        "size": 9,
        "_meta": {"_claude/rateLimit": {"status": "rejected", "resetsAt": time.time() + 1}},
    }
    error = {"code": -32603, "message": "You've hit your limit", "data": {"errorKind": "rate_limit"}}
    steps = [["wait", "released"], ["update", "usage_update", usage], ["fail", error]]
    (api.path / "next-turn.json").write_text(json.dumps(steps))
    rig.hold(api, "one")
    api.release()
    rig.until(lambda: api.saying("echo: one") and rig.crashed)
    assert api.started == ["hold", "hold", "one"]
    return UNCHECKED


def steering(rig):
    """The message reaches the agent at most once, and the user sees how it ended."""
    rig.lead()
    api = rig.follow("api", "--acp", SCRIPTED)
    (api.path / "steerable").touch()
    (api.path / "next-turn.json").write_text(json.dumps([["steering", "injected"], ["wait", "released"]]))
    rig.hold(api)
    api.say("/steer use tabs")
    rig.until(lambda: rig.crashed)
    api.say("last")
    rig.until(lambda: api.saying("echo: last"))
    runs_next = rig.point == "steer.begin:before"
    assert api.started == ["hold", *["use tabs"] * runs_next, "last"]
    states = [turn["state"] for turn in json.loads(rig.run("history", "api", "--json"))["turns"]]
    assert states == ["interrupted", "answered" if runs_next else "interrupted", "answered"]
    return UNCHECKED


def live_handoff(rig):
    rig.lead()
    api, web = rig.follow("api"), rig.follow("web")
    rig.hold(api, "one", "two")
    api.say("/move web")
    rig.until(lambda: api.saying("Moved"))
    api.release()
    # A source that comes back may start a prompt before it hears of the handoff. And an idle target starts
    # one in the commit that admits it, so dying just after that interrupts it.
    if rig.role == "leader" or (rig.role == "web" and "before" in rig.point):
        rig.until(lambda: web.started == ["one", "two"])


def dead_handoff(rig):
    rig.lead()
    api, web = rig.follow("api"), rig.follow("web")
    rig.hold(api, "one")
    api.process.kill()
    rig.kills["api"] += 1
    rig.say(api, "two")
    api.say("/move web")
    rig.until(lambda: web.started == ["one", "two"] and rig.crashed)
    rig.start("api")


def handoff_command(rig):
    rig.lead()
    api, web = rig.follow("api"), rig.follow("web")
    rig.hold(api, "one", "two")
    mover = rig.cluster.spawn("move", "api", "web")
    rig.until(lambda: not mover.running and web.started == ["one", "two"])
    assert (mover.exit_status(), mover.log) == (0, "Moved 2 waiting prompts from api to web.\n")
    api.release()


def offline(rig):
    rig.lead()
    api = rig.follow("api")
    api.process.stop()
    rig.say(api, "one")
    rig.until(lambda: api.saying("is offline"))
    rig.start("api")
    rig.until(lambda: api.saying("echo: one"))
    assert len([m for m in api.saying("is offline") if checker.REPEAT not in m.text]) <= 1


def parked(rig):
    rig.lead()
    api = rig.follow("api")
    rig.hold(api, "one")
    api.process.stop()
    rig.kills["api"] += 1
    rig.until(lambda: api.saying("interrupted"))
    shutil.rmtree(api.journal.parent)
    rig.start("api")
    rig.until(lambda: api.saying("Parked 1"))
    rig.until(lambda: rig.cluster.run("parked", "retry", "--all").returncode == 0)


def promotion(rig):
    rig.say(rig.follow("api", promote=True), "one")


def frozen(rig):
    rig.cluster.configure(frozen_after=2)
    leader = rig.cluster.lead()
    api = rig.follow("api", promote=True)
    leader.pause()
    rig.say(api, "one")


def cleanup(rig):
    rig.lead()
    rig.follow("api")
    old = rig.follow_and_stop("old")
    review = json.loads(rig.run("cleanup", "--json"))
    confirming = rig.cluster.spawn("cleanup", "--confirm", review["id"])
    rig.until(lambda: not confirming.running and rig.crashed)
    again = rig.cluster.spawn("cleanup", "--confirm", review["id"])
    rig.wait_until_deleted(old)
    rig.until(lambda: not again.running)


def lost_reply(rig):
    rig.cluster.sim.fail("lost_reply", "deleteForumTopic")
    cleanup(rig)


def fence_settled_by_hand(rig):
    rig.lead()
    old = rig.follow_and_stop("old")
    rig.cluster.sim.fail("502", "deleteForumTopic")
    assert rig.cluster.confirm(rig.cluster.review()) == {"unknown": ["old"]}
    rig.cluster.user.delete_topic(old.topic)
    rig.cluster.run("cleanup", "--gone", "A")
    rig.until(lambda: rig.cluster.status()["workspaces"] == [])


def cleanup_from_chat(rig):
    rig.lead()
    api, old = rig.follow("api"), rig.follow_and_stop("old")
    rig.cluster.user.tap(api.ask("/cleanup"), "Delete 1 topic")
    rig.wait_until_deleted(old)
    rig.until(lambda: api.saying("Deleted: B old"))
    assert len([m for m in api.saying("Deleted") if checker.REPEAT not in m.text]) <= 1


def slot_eviction(rig):
    rig.cluster.configure(max_slots=2)
    rig.lead()
    old, spare = rig.follow_and_stop("old"), rig.follow_and_stop("spare")
    rig.follow("api")
    rig.wait_until_deleted(old)
    assert spare.topic, "one retirement for one registration"
    rig.start("spare")


def no_slot(rig):
    rig.cluster.configure(max_slots=1)
    rig.lead()
    rig.follow("api")
    late = rig.cluster.workspace("late").start(wait=False).process
    rig.until(lambda: not late.running)
    assert "A api: its follower" in late.log


def on_exit(rig):
    rig.cluster.configure(exit_grace=0)
    rig.lead()
    old = rig.follow_and_stop("old", "--on-exit", "delete")
    if rig.point == "workspace.goodbye:before":  # No leader ever heard of --on-exit, so the topic stays.
        rig.until(lambda: rig.crashed)
        assert "may stay" in old.process.log
        rig.start("old")
    else:
        rig.wait_until_deleted(old)


def closing(rig):
    rig.cluster.use_group()
    rig.cluster.configure(exit_grace=0)
    rig.lead()
    api = rig.follow_and_stop("api", "--on-exit", "close")
    rig.until(lambda: api.topic.closed)
    rig.start("api")
    rig.until(lambda: not api.topic.closed)


def renaming(rig):
    rig.lead()
    api = rig.follow("api")
    topic = api.topic
    for words, title in (("/name new", "new"), ("/name", "api")):
        rig.cluster.user.say(words, thread_id=topic.thread_id)
        rig.until(lambda title=title: rig.cluster.topic_names() == [title])


def rebind(rig):
    rig.lead()
    api, new = rig.follow("api"), rig.cluster.user.create_topic("Mine")
    rig.sent["api"].append(rig.cluster.user.say("unrouted", thread_id=new.thread_id))
    [question] = rig.until(
        lambda: [m for m in rig.cluster.sim.messages(new.chat_id, new.thread_id) if m.buttons]
    )
    api.remember()
    rig.cluster.user.tap(question, "Move A api here")
    offer = rig.until(lambda: api.saying("Delete the old topic"))[0]
    rig.lives["api"].append(Moment(time.monotonic(), "consent"))
    rig.cluster.user.tap(offer, "Delete it")
    rig.until(lambda: len(rig.cluster.topic_names()) == 1)
    assert len(api.saying("Delete the old topic")) == 1


def session_replacement(rig):
    rig.lead()
    api = rig.follow("api", "--acp", SCRIPTED)
    rig.say(api, "one")

    rig.until(lambda: api.answers)
    api.say("/new")
    rig.until(lambda: api.saying("New session") and rig.crashed)
    rig.say(api, "two")
    rig.until(lambda: api.saying("echo: two"))
    assert len(api.saying("New session")) == 1
    assert sorted(file.read_text() for file in api.path.glob("*.session")) == ["one;", "two;"]


def no_topics(rig):
    rig.cluster.use_group(forum=False)
    rig.lead()
    api = rig.cluster.workspace("api").start(wait=False)
    rig.until(lambda: rig.crashed and [m for m in rig.cluster.outside_topics() if "slot A" in m.text])
    rig.cluster.user.say("hi", chat_id=rig.cluster.chat_id)
    rig.until(lambda: api.started == ["hi"])


def group_upgrade(rig):
    """No service message arrives, so the first sign is a prompt in the new chat."""
    cluster = rig.cluster
    cluster.use_basic_group()
    rig.lead()
    api = cluster.workspace("api").start(wait=False)
    rig.until(lambda: [m for m in cluster.outside_topics() if "slot A" in m.text] and cluster.has_sent_all())
    cluster.upgrade_group(announce=())
    cluster.user.say("hi", chat_id=cluster.chat_id)

    def saying(words):
        return [m for m in cluster.outside_topics() + api.messages if words in m.text]

    rig.until(lambda: rig.crashed and api.topic and (saying("echo: hi") or saying("is held")))
    if not saying("echo: hi"):  # The crash let topics come on before the prompt was routed.
        cluster.user.tap(saying("is held")[0], "Send to A api")
    rig.until(lambda: saying("echo: hi") and saying("supergroup"))
    assert (api.started, cluster.topic_names()) == (["hi"], ["api"])
    return UNCHECKED


def album(rig):
    rig.lead()
    api = rig.follow("api")
    rig.leader.pause()  # So that both are there, however slowly this test runs.
    for data in (b"one", b"two"):
        rig.cluster.user.send_photo(data, media_group_id="g", thread_id=api.topic.thread_id)
    rig.leader.resume()
    rig.until(lambda: api.answers and rig.crashed)
    [prompt] = api.started
    assert [Path(path).read_bytes() for path in re.findall("file: (.*)", prompt)] == [b"one", b"two"]
    return UNCHECKED


def agent_tools(rig):
    rig.cluster.configure(rich_messages="true")
    rig.lead()
    api, web = rig.follow("api"), rig.follow("web")
    for name in ("a.txt", "a.png"):
        (api.path / name).write_text("data")
        rig.run("agent", "send-file", str(api.path / name), "--workspace", "api")
    rig.run("agent", "message", "web", "hello", "--workspace", "api")
    rig.until(lambda: rig.crashed and web.answers and len([m for m in api.messages if m.attachment]) >= 2)
    assert len([m for m in api.messages if m.attachment and checker.REPEAT.strip() not in m.text]) <= 2
    assert len(web.started) == 1
    return UNCHECKED


def previews(rig):
    rig.cluster.configure(activity="tools", preview="draft")
    rig.lead()
    api = rig.follow("api")
    rig.hold(api, "one")
    rig.until(lambda: api.saying("Waiting behind") and rig.cluster.sim.calls("sendMessageDraft"))
    api.release()
    rig.until(lambda: rig.crashed and api.saying("echo: one"))
    rig.until(lambda: len(api.saying("Waiting behind")) <= (rig.point == "sign.record:before"))
    assert api.started == ["hold", "one"]
    return UNCHECKED


def admin_requests(rig):
    rig.cluster.configure(dashboard="true")
    rig.lead()
    rig.follow("api")
    if rig.point.startswith("order."):
        archiving = rig.cluster.spawn("workspace", "archive", "api")
        rig.until(lambda: not archiving.running)
        assert archiving.exit_status() == 0, "a repeat gets the first result, and not a refusal"
    else:  # The dashboard's timer may kill the leader just before the command connects.
        rig.run("workspace", "archive", "api")
    rig.until(lambda: [m for m in rig.cluster.outside_topics() if m.pinned and "Archived" in m.text])
    rig.run("workspace", "unarchive", "api")
    assert len([message for message in rig.cluster.outside_topics() if message.pinned]) == 1


def undoing(rig):
    make_repository(rig.cluster.root / "api")
    rig.lead()
    api = rig.follow("api", *HANDLER, "--allow-branch")
    api.say("sh echo two > a; touch new")
    rig.until(lambda: api.saying("done") or api.saying("interrupted"))
    assert bool(api.saying("interrupted")) == (rig.point == "turn.keep:before")
    rig.until(lambda: api.status["online"])  # A git action is refused while it is not.
    api.say("/undo")
    [question] = rig.until(lambda: api.saying("Take back"))
    rig.until(lambda: api.status["online"])
    rig.cluster.user.tap(question, "Confirm")
    rig.until(lambda: api.saying("Undone") and rig.crashed)
    assert git(api.path, "status", "--porcelain", "--ignored") == "!! started.jsonl\n"
    assert len(api.saying("Undone: a, new.")) == 1 and not api.saying("Nothing was undone")
    return UNCHECKED


def too_many_checkpoints(rig):
    make_repository(rig.cluster.root / "api")
    rig.lead()
    api = rig.follow("api")
    api.ask("sh echo two > a")
    # Storing 64 MiB takes seconds, so a sparse file stands for a pack of the first turn.
    with (api.journal.parent / "checkpoints/objects/pack/1-large.keep").open("wb") as file:
        file.truncate(65 * 2**20)
    api.say("sh echo three > a")
    rig.until(lambda: rig.crashed and not list(api.journal.parent.glob("checkpoints/objects/pack/1-*")))
    rig.until(lambda: api.status["online"])
    api.say("/diff 2")
    assert "-two\n+three" in rig.until(lambda: api.saying("Only 1 of the turns"))[0].text
    return UNCHECKED


def undoing_a_stopped_turn(rig):
    make_repository(rig.cluster.root / "api")
    rig.lead()
    api = rig.follow("api")
    api.hold()
    (api.path / "a").write_text("half done")
    api.say("/new")  # This ends the turn with no second look at the tree.
    rig.until(lambda: api.saying("New session"))
    api.say("/undo")
    rig.until(lambda: api.saying("Take back") and rig.crashed)
    return UNCHECKED


def branching(rig):
    make_repository(rig.cluster.root / "api")
    rig.lead()
    api = rig.follow("api", *HANDLER, "--allow-branch")
    api.say("/branch idea")
    rig.until(lambda: rig.crashed and api.saying("api-idea") and "api-idea" in rig.cluster.topic_names())
    assert rig.cluster.topic_names() == ["api", "api-idea"]
    assert git(rig.cluster.root / "api.worktrees/idea", "status", "--porcelain") == ""
    assert len(git(api.path, "worktree", "list").splitlines()) == 2
    assert not [*rig.cluster.root.glob(".api*"), *api.path.glob(".git/topicbus*")]
    return UNCHECKED


def opening(rig):
    """One topic comes of it, the user is told, and the workspace wakes from a sleep."""
    cluster = rig.cluster
    rig.lead()
    rig.until(lambda: cluster.status()["leader"])
    table = f'sleep_after = 0.2\n[[projects]]\npath = "{cluster.root}/code/bad"\nhandler = "nowhere:f"'
    env = machine.set_up(cluster, "api", "bad", config=table)
    up = cluster.spawn("up", **env)  # Its own leader is the standby of the armed one.
    rig.until(lambda: cluster.status()["supervisors"])
    if rig.point.startswith("supervisor.leave"):
        up.stop()
    elif rig.point.startswith("supervisor.failure"):
        cluster.user.say("/open bad")
        rig.until(lambda: [each for each in cluster.outside_topics() if "not opened" in each.text])
    elif rig.point.startswith("open.request"):
        assert "api is open" in rig.run("workspace", "open", f"{cluster.root}/code/api")
    else:
        cluster.user.say("/open api one")
        rig.until(lambda: [each for each in cluster.outside_topics() if "api is open, with" in each.text])
        if rig.point.startswith("workspace.sleep"):
            api = machine.opened(cluster, "api")
            rig.until(lambda: rig.crashed and not api.status["online"] and api.status["state"] == "idle")
            assert api.ask("awake?").text.startswith("echo: awake?") and api.started == ["awake?"]
        assert cluster.topic_names() == ["api"]
    rig.until(lambda: rig.crashed)
    return UNCHECKED


def pairing(rig):
    rig.cluster.configure(owner="")
    rig.lead()
    code = rig.until(lambda: re.search(r"start=(\w+)", rig.leader.log))[1]
    rig.cluster.user.say(f"/start {code}")
    rig.follow("api")


def terminal(rig):
    rig.lead()
    api = rig.follow("api")
    rig.run("send", "api", "choose a b")
    rig.until(lambda: api.saying("Which?"))
    request_id = query(rig.cluster.home.store, "SELECT id FROM requests")
    rig.until(lambda: _tried(rig.cluster.client.answer(request_id, 1)) and api.saying("chose b"))
    rig.run("send", "api", "hold")
    rig.until(lambda: _tried(rig.cluster.client.stop("api")) and api.saying("Stopped") and rig.crashed)
    assert api.started == ["choose a b", "hold"]
    return UNCHECKED


def _tried(request):
    with contextlib.suppress(TopicbusError):
        asyncio.run(request)
    return True


def machines(rig):
    rig.cluster.configure(listen=f"127.0.0.1:{free_port()}")
    rig.lead()
    code = json.loads(rig.run("invite", "--json"))["code"]
    far = rig.cluster.workspace("far", *HANDLER, "--join", code)

    def is_online():
        if far.process is None or not far.process.running:
            far.start(wait=False, **rig.cluster.far("laptop"))
        return far.is_online()

    rig.until(is_online)
    [machine] = [each for each in json.loads(rig.run("machine", "list", "--json")) if not each["invited"]]
    rig.until(
        lambda: (
            rig.cluster.run("machine", "revoke", machine["name"]).returncode == 0 or not far.process.running
        )
    )
    rig.run("machine", "gone", "far")
    rig.until(lambda: rig.crashed and far.saying("declared gone"))
    assert machine["key"] not in rig.run("machine", "list") + rig.run("machine", "list", "--json")
    return UNCHECKED


def deleted_topic(rig):
    rig.lead()
    api = rig.follow("api")
    rig.until(rig.cluster.has_sent_all)
    rig.hold(api)
    rig.cluster.user.delete_topic(api.topic)
    api.release()
    rig.until(lambda: api.saying("echo: hold") and rig.crashed)
    assert rig.cluster.topic_names() == ["api"]
    return UNCHECKED
