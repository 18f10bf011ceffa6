"""Every button that a release left in the chat still does what it did.

The tests look at what changes, and not at the bot's words, which may be improved.
"""

import time

import msgspec
import pytest

from tests.release.support.cluster import ACP_AGENT, query, started, wait_for_file, wait_until
from tests.release.support.released_home import workspace_id


def has_choices(message):
    # A Retry button comes with a recovered turn, whenever the leader gets to that.
    return message.buttons and "Retry" not in message.buttons


class Buttons:
    """Presses the buttons of the release's messages, under today's leader."""

    def __init__(self, home):
        self.home, self.cluster = home, home.cluster
        self.events = self.cluster.watch_events()
        self.events.after = home.read_json("printed.json")["events"][-1]["seq"]
        self.cluster.lead()

    def press(self, name, label):
        """A label that ends a longer one will do, so that no test needs to know a slot."""
        message = self.home.message(name)
        self.cluster.tap(message, next(each for each in message.buttons if each.endswith(label)))

    def press_for_dialog(self, name, label, is_dialog=has_choices):
        """Returns the new dialog that the press brings."""
        newest = self.cluster.messages()[-1].message_id
        self.press(name, label)
        thread_id = self.home.message(name).thread_id

        def dialogs():
            thread = self.cluster.sim.messages(self.cluster.chat_id, thread_id)
            return [m for m in thread if m.message_id > newest and is_dialog(m)]

        return wait_until(f"a dialog after {label!r} of {name!r}", dialogs)[0]

    def press_and_reply(self, name, label, text):
        dialog = self.press_for_dialog(name, label, lambda message: "Reply to this" in message.text)
        # A message shows in the chat a moment before the leader knows its id.
        known = "SELECT 1 FROM messages WHERE message_id = ?"
        wait_until("the dialog to be recorded", lambda: query(self.cluster.store, known, dialog.message_id))
        self.cluster.user.say(text, reply_to=dialog)

    def wait_until_closed(self, name):
        old_id = self.home.message(name).message_id
        wait_until(
            f"{name!r} to lose its buttons",
            lambda: [m for m in self.cluster.messages() if m.message_id == old_id and not m.buttons],
        )

    def deliveries(self, name, machine=""):
        """What the leader keeps for a follower that is away."""
        owner = workspace_id(self.cluster.root / name, name, machine)
        rows = query(
            self.cluster.store, "SELECT body FROM deliveries WHERE workspace_id = ? ORDER BY seq", owner
        )
        return [msgspec.msgpack.decode(body) for (body,) in rows]


@pytest.fixture
def buttons(home):
    return Buttons(home)


def test_buttons_about_turns(buttons, home, cluster):
    events = buttons.events
    released_events = home.read_json("printed.json")["events"]

    # The follower on the other machine cannot be proved dead, so its turn and its approval stay open.
    opened = next(e for e in released_events if e.get("asked", {}).get("title") == "Which far?")
    buttons.press("open approval", "Blue")
    buttons.press("open approval", "Red")
    buttons.press("far queue", "Stop")
    choice, stop = buttons.deliveries("far", "laptop")
    assert (choice["kind"], choice["option_id"]) == ("choice", opened["asked"]["options"][1]["id"])
    assert choice["request_id"] == opened["asked"]["request_id"]
    assert (stop["kind"], stop["prompt_id"]) == ("stop", opened["turn_id"])
    assert "Blue" in events.wait("request.closed", turn_id=opened["turn_id"])["verdict"]
    buttons.wait_until_closed("open approval")

    events.wait("turn.ended", subject="api", state="interrupted")
    events.wait("turn.requested", text="six")
    for name in ("closed approval", "expired approval", "approval of a dead follower"):
        buttons.press(name, "Red")
    assert "choice" not in [delivery["kind"] for delivery in buttons.deliveries("api")]

    # The queue's buttons were made for: three, one, "two, edited", four.
    buttons.press("queue", "Skip 2")
    buttons.press("queue", "Move 4 ahead")
    buttons.press("to retry", "Retry")
    buttons.press("to retry", "Continue")
    buttons.press("to continue", "Continue")
    home.install_repository()
    api = cluster.workspace("api")
    (api.path / "released").touch()
    api.start()
    wait_until("the last answer", lambda: [m for m in home.new_messages("api") if "to continue" in m.text])
    *others, last = started(api)
    assert [text.partition("\n")[0] for text in others] == [
        *("three", "four", "two, edited", "five", "six", "hold to retry")
    ]
    assert last.endswith("hold to continue") and last != "hold to continue"

    buttons.press("undo", "Confirm")
    wait_for_file(api.path / "notes.txt", "first\n")

    # The agent is back in its session, with the model that was chosen then, and then with the new one.
    session = home.message("agent's answer").text.split()[0]
    agent = cluster.follow("agent", *ACP_AGENT)
    assert agent.ask("again").text == f"{session} medium: again"
    buttons.press("models", "Large")
    wait_until("the new model", lambda: [m for m in home.new_messages("agent") if "Large" in m.text])
    assert agent.ask("again").text == f"{session} large: again"


def test_buttons_about_workspaces_projects_and_topics(buttons, home, cluster):
    _press_workspace_cards(buttons)
    _press_project_cards(buttons)
    _press_buttons_of_held_messages(buttons)
    _press_buttons_that_delete(buttons)


def _press_workspace_cards(buttons):
    events = buttons.events
    buttons.press("card Cancel", "Cancel")
    buttons.wait_until_closed("card Cancel")
    buttons.press("card Cancel", "Archive")  # Too late, so the orders below are not refused.
    for label, kind, subject in (
        ("Settle", "settled", "plain"),
        ("Pin", "pinned", "plain"),
        ("Unsettle", "unsettled", "settled"),
        ("Wake", "woken", "snoozed"),
        ("Unpin", "unpinned", "pinned"),
    ):
        buttons.press(f"card {label}", label)
        events.wait(f"workspace.{kind}", subject=subject)

    before = time.time()
    buttons.press("card Snooze 1 h", "Snooze 1 h")
    snoozed = events.wait("workspace.snoozed", subject="plain")
    assert before + 3599 <= snoozed["until"] <= time.time() + 3601
    events.after = snoozed["seq"]
    buttons.press("card Until tomorrow", "Until tomorrow")
    assert events.wait("workspace.snoozed", subject="plain")["until"] % 900 == 0  # 09:00 in some time zone.

    buttons.press_and_reply("card Title…", "Title…", "A new title")
    events.wait("workspace.updated", subject="plain", title="A new title")
    buttons.press_and_reply("card Project…", "Project…", "snoozed")
    wait_until("the new project", lambda: buttons.cluster.status_of("plain").project == "snoozed")
    assert "Delete" in buttons.press_for_dialog("card Delete…", "Delete…").buttons
    buttons.press("card Archive", "Archive")
    events.wait("workspace.archived", subject="plain")
    buttons.press("card Unarchive", "Unarchive")
    events.wait("workspace.unarchived", subject="archived")

    # The dashboard's buttons, and the offer under an archived workspace's prompt.
    events.after = events.wait("workspace.unarchived", subject="archived")["seq"]
    assert "Pin" in buttons.press_for_dialog("status", "parked …").buttons
    buttons.cluster.user.say("/archive archived", buttons.cluster.chat_id)
    events.wait("workspace.archived", subject="archived")
    buttons.press("archived prompt", "Unarchive")
    events.wait("workspace.unarchived", subject="archived")
    row = next(row for row in buttons.home.message("status").keyboard if row[0]["text"].endswith("pinned …"))
    buttons.cluster.user.tap_data(buttons.home.message("status"), row[1]["callback_data"])
    events.wait("workspace.settled", subject="pinned")


def _press_project_cards(buttons):
    events, cluster = buttons.events, buttons.cluster
    for name in ("new root", "new project", "new workspace"):
        (cluster.root / name).mkdir()
    assert "codex" in buttons.press_for_dialog("projects", "snoozed …").buttons
    buttons.press_and_reply("projects", "New project…", str(cluster.root / "new project"))
    events.wait("project.created", title="new project")

    cluster.user.say("Replied", reply_to=buttons.home.message("title to reply with"))
    project_id = events.wait("project.updated", title="Replied")["project_id"]
    buttons.wait_until_closed("title to reply with")
    buttons.press("project card codex", "codex")
    events.wait("project.updated", project_id=project_id, agent="codex")
    for field, value in (("title", "Renamed"), ("root", str(cluster.root / "new root")), ("model", "tiny")):
        label = f"{field.capitalize()}…"
        buttons.press_and_reply(f"project card {label}", label, value)
        events.wait("project.updated", project_id=project_id, **{field: value})
    buttons.press_and_reply(
        "project card New workspace…", "New workspace…", str(cluster.root / "new workspace")
    )
    events.wait("workspace.created", project_id=project_id, name="new workspace")
    cluster.tap(buttons.press_for_dialog("project card Delete…", "Delete…"), "Delete")
    events.wait("project.deleted", project_id=project_id)


def _press_buttons_of_held_messages(buttons):
    events, cluster = buttons.events, buttons.cluster
    buttons.press("held to cancel", "Cancel")
    buttons.press("held to cancel", " parked")
    buttons.press("held to send", " parked")
    events.wait("turn.requested", subject="parked", text="held to send")
    buttons.press("held to move", "donor here")
    events.wait("turn.requested", subject="donor", text="held to move")
    assert cluster.status_of("donor").thread_id == buttons.home.message("held to move").thread_id
    assert events.find("turn.requested", text="held to cancel") == []


def _press_buttons_that_delete(buttons):
    events, cluster = buttons.events, buttons.cluster
    oldest_web, older_web, web = (each for each in cluster.sim.topics(cluster.chat_id) if each.name == "web")
    buttons.press("old topic to keep", "Keep it")
    buttons.press("old topic to keep", "Delete it")  # Too late.
    buttons.press("disconnect", "Disconnect")
    buttons.press("old topic to delete", "Delete it")
    buttons.press("cleanup", "Delete 1 topic")
    buttons.press("disconnect and delete", "delete the topic")
    buttons.press("workspace deletion", "Delete")
    events.wait("workspace.deleted", subject="doomed")
    buttons.press("project deletion", "Delete")
    events.wait("project.deleted", subject="pinned")

    def thread_ids():
        return {topic.thread_id for topic in cluster.sim.topics(cluster.chat_id)}

    wait_until("the old topic to go", lambda: oldest_web.thread_id not in thread_ids())
    for name in ("unneeded", "settled", "doomed", "pinned"):
        wait_until(f"the topic {name} to go", lambda name=name: name not in cluster.topic_names())
    buttons.wait_until_closed("disconnect")
    assert {older_web.thread_id, web.thread_id} <= thread_ids()
    assert "snoozed" in cluster.topic_names()
