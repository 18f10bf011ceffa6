"""A released follower works with today's leader, and today's follower with a released leader."""

import pytest

from tests.release.support.cluster import (
    ACP_AGENT,
    HANDLER,
    free_port,
    hold,
    make_repository,
    release,
    started,
    wait_for_file,
    wait_until,
)


@pytest.fixture(params=["released leader", "released follower"])
def versions(request, commands):
    """The command of the leader's version, and that of the other."""
    pair = (commands["released"], commands["current"])
    return pair if request.param == "released leader" else pair[::-1]


@pytest.fixture(autouse=True)
def leader(cluster, versions):
    """Whatever a test starts after it is of the other version."""
    cluster.command = versions[0]
    cluster.configure(listen=f"127.0.0.1:{free_port()}")
    leader = cluster.lead()
    cluster.command = versions[1]
    return leader


@pytest.fixture
def events(cluster, versions, leader):
    """Read by the leader's version, since the other may not know the store's format."""
    cluster.command = versions[0]
    events = cluster.watch_events()
    cluster.command = versions[1]
    return events


def test_prompts_questions_and_files(cluster):
    api = cluster.follow("api")
    assert api.ask("hello").text == "echo: hello"
    assert cluster.json("send", "api", "from a terminal", "--wait")["answer"] == "echo: from a terminal"

    cluster.tap(api.ask("choose colour"), "Blue")
    api.hears("chose Blue")

    document = cluster.user.send_document("a.txt", b"a file", "look", cluster.chat_id, api.topic.thread_id)
    assert api.reply_to(document).text == "read a file"
    (api.path / "out.txt").write_text("a result")
    api.say("send out.txt")
    assert cluster.sim.file_data(api.hears("as asked")) == b"a result"


def test_an_approval_a_model_and_a_new_session(cluster):
    agent = cluster.follow("agent", *ACP_AGENT)
    cluster.tap(agent.ask("deploy"), "Allow")
    agent.hears("permission: yes")

    agent.say("/model")
    cluster.tap(
        wait_until("the models", lambda: [m for m in agent.messages if "Large" in m.buttons])[0], "Large"
    )
    wait_until("the new model", lambda: [m for m in agent.saying("Large") if not m.edited])
    old_session, rest = agent.ask("one").text.split(" ", 1)
    assert rest == "large: one"

    agent.say("/new")
    new_session, rest = agent.ask("two").text.split(" ", 1)
    assert new_session != old_session and rest.endswith(": two")


def test_queue_changes_and_a_stop(cluster, events):
    api = cluster.follow("api")
    hold(api)
    _, edited, skipped, ahead = (api.say(text) for text in ("one", "two", "three", "four"))
    cluster.user.edit(edited, "two, edited")
    cluster.user.react(skipped, "👎")
    cluster.user.react(ahead, "👍")
    events.wait_for_turn("two", "turn.amended", text="two, edited")
    events.wait_for_turn("three", "turn.ended", state="skipped")
    events.wait_for_turn("four", "turn.hastened")

    api.say("/stop")
    events.wait_for_turn("hold", "turn.ended", state="stopped")
    api.hears("echo: two, edited")
    assert started(api) == ["hold", "four", "one", "two, edited"]

    hold(api, "hold again")
    api.say("cleared")
    sent = api.say("/clear")
    [reply, *_] = wait_until(
        "the reply to /clear", lambda: [m for m in api.saying("Drop") if m.message_id > sent.message_id]
    )
    if "Drop" in reply.buttons:  # The released leader does not ask.
        cluster.tap(reply, "Drop")
    events.wait_for_turn("cleared", "turn.ended", state="skipped")


def test_steering_under_today_s_leader_stops_a_released_follower_s_turn(cluster, versions, commands):
    if versions[0] != commands["current"]:
        pytest.skip("the released leader has no /steer")
    api = cluster.follow("api")
    hold(api)
    api.say("later")
    api.say("/steer now")

    api.hears("echo: later")
    assert started(api) == ["hold", "now", "later"]


def test_a_handoff_in_each_direction(cluster, versions):
    other = cluster.follow("other")
    cluster.command = versions[0]
    same = cluster.follow("same")

    for donor, recipient in ((other, same), (same, other)):
        hold(donor)
        prompts = [f"{place} from {donor.name}" for place in ("first", "second")]
        for text in (*prompts, f"/move {recipient.name}"):
            donor.say(text)
        recipient.hears(f"echo: {prompts[1]}")
        release(donor)
        donor.hears("echo: hold")
        assert started(recipient)[-2:] == prompts and started(donor)[-1] == "hold"


def test_diff_and_undo(cluster):
    api = cluster.workspace("api")
    make_repository(api.path, "first")
    api.start().ask("write second")
    api.say("/diff")
    assert "-first" in api.hears("+second").text

    api.say("/undo")
    question = wait_until("the question", lambda: [m for m in api.messages if "Confirm" in m.buttons])[0]
    cluster.tap(question, "Confirm")
    wait_for_file(api.path / "notes.txt", "first\n")


def test_the_leader_recovers_the_journal_of_a_dead_follower(cluster, events):
    api = cluster.follow("api")
    running = hold(api)
    skipped = api.say("skipped")
    api.say("one")
    cluster.user.react(api.say("two"), "👍")
    events.wait_for_turn("two", "turn.hastened")
    api.process.kill()

    # Both can only come from the leader's work on the journal.
    notice = api.reply_to(running)
    events.wait_for_turn("hold", "turn.ended", state="interrupted")
    cluster.user.react(skipped, "👎")
    events.wait_for_turn("skipped", "turn.ended", state="skipped")

    cluster.tap(notice, "Retry")
    release(api)
    api.start().hears("echo: hold")
    assert started(api) == ["hold", "two", "one", "hold"]


def test_a_follower_on_another_machine(cluster, versions):
    cluster.command = versions[0]
    code = cluster.json("invite")["code"]
    cluster.command = versions[1]
    far = cluster.workspace("far")
    cluster.spawn("follow", str(far.path), *HANDLER, "--join", code, **cluster.other_machine)

    assert far.ask("hello").text == "echo: hello"
