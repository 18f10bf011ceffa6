"""Today's processes open a release's home, and finish the work that was open in it."""

import json
import re

from tests.release.support.cluster import ACP_AGENT, query, started, wait_until
from tests.release.support.released_home import workspace_id

REPEAT = "(possible repeat)"


def first_lines(prompts):
    """A prompt with a file goes on to name the file's path."""
    return [text.partition("\n")[0] for text in prompts]


def follow(cluster, name, *flags, **env):
    workspace = cluster.workspace(name, *flags)
    workspace.process = cluster.spawn("follow", str(workspace.path), *workspace.arguments, **env)
    return workspace


def wait_for_text(home, topic, words):
    def sent():
        return [message for message in home.new_messages(topic) if words in message.text]

    return wait_until(f"{words!r} in the topic {topic}", sent)[0]


def answers(home, topic):
    """The first line of each answer. One for a prompt that was moved here starts with a quote of it."""
    found = (
        re.match(r"(?:.*\n)??((?:echo: |read ).*)", message.text) for message in home.new_messages(topic)
    )
    return [match[1] for match in found if match]


def test_waiting_prompts_run_once_and_in_the_stored_order(home, cluster):
    home.install_repository()
    home.listen_for_the_other_machine()
    # This follower opens its old journal itself. The leader recovers the other journals.
    api = follow(cluster, "api")
    journal = cluster.state / "workspaces" / workspace_id(api.path, "api") / "journal.db"
    wait_until(
        "api to claim its journal",
        lambda: json.loads(query(journal, "SELECT owner FROM journal")[0][0])["pid"] == api.process.pid,
    )
    cluster.lead()
    web = follow(cluster, "web")
    far = follow(cluster, "far", **cluster.other_machine)
    follow(cluster, "renewing", *ACP_AGENT)

    # The queue, with a prompt moved ahead, an edit, a file, an undelivered prompt and an unfinished album.
    wait_for_text(home, "api", "read a piece")
    assert first_lines(started(api)) == ["three", "one", "two, edited", "four", "five", "six"]
    assert answers(home, "api") == [
        *("echo: three", "echo: one", "echo: two, edited"),
        *("read a document", "echo: five", "read a piece"),
    ]
    assert wait_for_text(home, "api", "echo: one").reply_to == home.message("one").message_id
    # The /diff that was pending compares with a checkpoint of the release's.
    assert "-first" in wait_for_text(home, "api", "+second").text

    # Answers that only the journal had come first, and then the prompts of the pending handoff.
    wait_for_text(home, "web", "echo: handed over second")
    assert started(web) == ["handed over first", "handed over second"]
    assert answers(home, "web") == [
        *("echo: hold", "echo: waits behind an answer"),
        *("echo: handed over first", "echo: handed over second"),
    ]

    # The other machine's key still works.
    wait_for_text(home, "far", "echo: waits far away")
    assert started(far) == ["waits far away"]

    # The pending /new comes before the prompt behind it.
    old_session = home.message("renewing's answer").text.split()[0]
    assert old_session not in wait_for_text(home, "renewing", "small: after the new session").text

    # The turns that were running are never run again, and their approvals are closed.
    events = cluster.watch_events()
    for text in ("choose open", "choose far"):
        events.wait_for_turn(text, "turn.ended", state="interrupted")
        events.wait_for_turn(text, "request.closed")
    wait_until(
        "the old previews to go",
        lambda: not [each for each in cluster.messages() if each.buttons == ["Stop"]],
    )


def test_unsent_messages_pending_deletions_and_parked_items_are_finished(home, cluster):
    cluster.lead(TOPICBUS_DASHBOARD="true")

    upload = wait_for_text(home, "agent", "a caption")
    first, second, third = home.new_messages("agent")
    assert "may have been sent" in first.text and REPEAT in first.text
    assert "never sent" in second.text and REPEAT not in second.text
    assert third == upload and upload.attachment.name == "report.txt"
    assert cluster.sim.file_data(upload) == b"an upload"
    assert wait_for_text(home, "renewing", "a **rich** answer").rich
    wait_for_text(home, "donor", "kept before the checkpoint")
    assert wait_for_text(home, None, "/queue").thread_id is None  # The answer to /help.

    def topic(name):
        return next((each for each in cluster.sim.topics(cluster.chat_id) if each.name == name), None)

    wait_until("--on-exit close to be done", lambda: topic("closing").closed)
    wait_until("a topic to be reopened", lambda: not topic("reopening").closed)
    wait_until("three topics to go", lambda: not any(map(topic, ("leaving", "disconnected", "fenced"))))
    wait_for_text(home, "pinned", "fenced")  # The result of a cleanup, where it was confirmed.
    old_topics = {each["id"] for each in home.read_json("chat.json") if each.get("topic") == "web"}
    old_topics.remove(cluster.status_of("web").thread_id)
    wait_until(
        "web's two old topics to be closed",
        lambda: (
            [each.closed for each in cluster.sim.topics(cluster.chat_id) if each.thread_id in old_topics]
            == [True, True]
        ),
    )
    gone = {"leaving", "disconnected", "fenced", "issued", "ready"}
    wait_until("their slots", lambda: not gone & {each.name for each in cluster.workspaces()})
    # No permit is used twice: the release had issued those of the other two.
    assert len(cluster.sim.calls("deleteForumTopic")) == 3

    (dashboard,) = (each for each in home.read_json("chat.json") if each.get("pinned"))
    edits = cluster.sim.calls
    wait_until(
        "an edit of the old dashboard",
        lambda: dashboard["id"] in [int(call.params["message_id"]) for call in edits("editMessageText")],
    )

    cluster.run("parked", "retry", "2", "3", "4", "5")
    assert wait_for_text(home, "parked", "parked message").entities[0]["type"] == "bold"
    wait_for_text(home, "parked", "parked report")
    assert [(turn["prompt"], turn["state"]) for turn in cluster.json("history", "parked")["turns"]] == [
        ("parked prompt", "parked"),
        ("parked prompt", "waiting"),
        ("parked update", "waiting"),
    ]
    assert cluster.sim.calls("createForumTopic") == []

    # A command that comes a second time gets its stored refusal, though it could be obeyed now.
    cluster.run("workspace", "archive", "plain")
    command = home.message("refused command")
    message = {
        "message_id": command.message_id,
        "date": home.facts["refused_command_date"],
        "chat": {"id": command.chat_id, "type": "supergroup", "is_forum": True},
        "from": {"id": cluster.user.id, "is_bot": False, "first_name": "You"},
        "message_thread_id": command.thread_id,
        "is_topic_message": True,
        "text": command.text,
    }
    cluster.sim.inject_update({"message": message})
    wait_for_text(home, "plain", "not archived")
    assert cluster.status_of("plain").archived
