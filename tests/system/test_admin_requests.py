"""Creating, updating and deleting projects and workspaces: by command line, slash command and button."""

import json

from tests.support.cluster import SCRIPTED, wait_for
from topicbus_shared.journal.ownership import journal_lock


def projects(cluster):
    return json.loads(cluster.ok("project", "list", "--json"))


def test_a_forced_project_deletion_takes_its_workspaces_through_the_fence_ledger(cluster, api):
    twin, other = cluster.follow("twin", directory="api"), cluster.follow("other")
    api.hold()
    api.queue("waiting")
    assert "rule: project-not-empty" in cluster.refused("project", "delete", "api")
    assert "rule: root-taken" in cluster.refused("project", "create", str(api.path))

    cluster.ok("project", "delete", "api", "--force")
    assert [each["name"] for each in cluster.status()["workspaces"]] == ["other"]
    assert (api.process.exit_status(), twin.process.exit_status()) == (0, 0)
    wait_for(lambda: cluster.topic_names() == [other.name])
    assert api.started == ["hold"] and "> waiting" in cluster.ok("history", "api")
    assert [each["workspace"] for each in cluster.status()["parked"]] == ["api"]
    log = [json.loads(line) for line in cluster.ok("events", "--json").splitlines()]
    deletions = [each for each in log if each["type"].endswith(".deleted")]
    assert [each["type"] for each in deletions] == ["workspace.deleted"] * 2 + ["project.deleted"]
    assert len({(each["command_id"], each["time"]) for each in deletions}) == 1

    assert api.start().ask("back").text == "echo: back"
    assert api.started == ["hold", "back"]
    assert [each["title"] for each in projects(cluster)] == ["other", "api"]


def test_a_deletion_waits_for_a_dead_follower_s_recovery_and_takes_no_retry(cluster, leader, api):
    api.hold()
    leader.stop(), api.process.kill()
    lock = journal_lock(api.journal.parent)
    assert lock.try_acquire()  # Holds recovery up.
    cluster.lead()
    cluster.ok("workspace", "delete", "api")
    wait_for(lambda: cluster.status()["phase"] == "cleanup required" or api.saying("this topic stays"))
    outage = cluster.sim.fail("502", "deleteForumTopic")
    lock.release()

    assert "was deleted" in cluster.tap(api.hears("interrupted"), "Retry")
    assert not api.saying("this topic stays")
    wait_for(lambda: outage.hits)


def test_a_created_workspace_keeps_prompts_for_its_first_follower(cluster, leader):
    api = cluster.workspace("api")
    cluster.ok("workspace", "create", "api")
    assert "rule: workspace-exists" in cluster.refused("workspace", "create", "api")
    assert "not a directory" in cluster.refused("workspace", "create", "nowhere")
    api.hears("slot A")
    prompt = api.say("hello")
    wait_for(lambda: "1 prompt waiting" in str(cluster.review()))

    assert api.start().reply_to(prompt).text == "echo: hello"


def test_a_workspace_that_was_cleaned_up_can_be_created_again(cluster, api):
    api.ask("before")
    wait_for(cluster.has_sent_all)
    api.process.stop()
    assert cluster.confirm(cluster.review()) == {"deleted": ["api"]}

    cluster.ok("workspace", "create", "api")
    prompt = api.say("after")
    assert api.start().reply_to(prompt).text == "echo: after"
    assert "> before" in cluster.ok("history", "api")


def test_a_project_gives_its_default_agent_and_model(cluster, leader, tmp_path):
    (tmp_path / "gemini").write_text(f"#!/bin/sh\nexec {SCRIPTED}\n")
    (tmp_path / "gemini").chmod(0o755)
    api = cluster.workspace("api", "--on-exit=keep")
    assert "exactly one" in cluster.refused("follow", "api", status=2)
    cluster.ok("project", "create", "api", "--title", "Shop", "--agent", "gemini")
    api.start(PATH=f"{tmp_path}:{cluster.env['PATH']}")
    assert json.loads(api.ask("about").text)["model"] == "small"

    assert api.ask("/project update shop model=Large").text == "Updated Shop."
    assert json.loads(api.ask("about").text)["model"] == "large"
    assert [(each["title"], each["workspaces"]) for each in projects(cluster)] == [("Shop", ["api"])]


def test_every_admin_request_works_from_the_chat(cluster, api):
    (cluster.root / "web").mkdir()
    for command, answer in (
        (f"/project create {cluster.root} title=“All of it”", "Created a project"),
        (f"/workspace create {cluster.root}/web", "Created web"),
        ('/workspace update project="all of it"', "Updated api"),
        ("/project", "2 workspaces"),
        ("/project delete api", "Deleted the project api"),
        ("/pin web", "Pinned web"),
        ("/workspace snooze web tomorrow 8:00", "08:00"),
        ("/workspace wake web", "Woke web"),
        ("/workspace snooze 1.5h", "Snoozed api"),
        ("/workspace pin 3d-app", "No workspace is named 3d-app"),
        (f"/project update api model={'m' * 201}", "200 characters"),
        ("/workspace update web colour=red", "takes no colour"),
        ("/workspace explode web", "has no command explode"),
        ("/settle nobody", "No workspace is named nobody"),
        ('/project delete "all of it"', "--force"),
    ):
        assert answer in api.ask(command).text

    api.say("/delete web")
    assert "Deleted web" in cluster.tap(api.hears("Delete web, with its topic?"), "Delete")
    api.say('/project delete "all of it" —force')
    cluster.tap(api.hears("Delete the project All of it, with api"), "Delete")
    wait_for(lambda: cluster.topic_names() == [])
    assert projects(cluster) == []


def test_a_project_can_be_updated_and_deleted_by_buttons(cluster, api):
    listing = api.ask("/project")
    cluster.tap(listing, "api …")
    assert cluster.tap(api.hears("Choose its default agent"), "codex") == "Updated api."
    assert projects(cluster)[0]["agent"] == "codex"

    cluster.tap(listing, "api …")
    cluster.tap(api.hears("workspace · codex"), "Delete…")
    assert "Deleted the project api" in cluster.tap(api.hears("Delete the project api, with api"), "Delete")


def test_an_admin_request_that_needs_words_asks_for_a_reply_which_never_reaches_the_agent(
    cluster, leader, api
):
    def open_dialog(card, label, words):
        cluster.tap(card, label)
        return api.hears(f"Reply to this message with {words}")

    def reply(dialog, text):
        return api.reply_to(cluster.user.say(text, reply_to=dialog)).text

    (root := cluster.root / "my shop").mkdir()
    dialog = open_dialog(api.ask("/project"), "New project…", "the path of the new project")
    assert "already has the root" in reply(dialog, str(api.path))
    asked = [call for call in cluster.sim.calls("sendMessage") if "Reply to this" in call.params["text"]]
    assert [call.params["reply_markup"]["force_reply"] for call in asked] == [True, True]
    leader.kill()
    cluster.lead()
    assert f"Created a project at {root}" in reply(dialog, f"“{root}”")
    assert "Already answered" in reply(dialog, str(cluster.root))

    wait_for(lambda: api.status["online"])  # A card is never brought up to date.
    api.say("/workspace")
    dialog = open_dialog(api.hears("A · api: idle"), "Project…", "the new project of api")
    assert "Updated api" in reply(dialog, "my shop")
    listing = api.ask("/project")
    cluster.tap(listing, "my shop …")
    dialog = open_dialog(api.hears("Choose its default agent"), "Title…", "the new title of my shop")
    assert "Updated" in reply(dialog, "The shop")
    cluster.tap(listing, "my shop …")
    dialog = open_dialog(api.hears(f"The shop · {root}"), "New workspace…", "the path of a directory")
    assert "Created my shop" in reply(dialog, str(root))

    found = {each["title"]: sorted(each["workspaces"]) for each in projects(cluster)}
    assert (found, api.started) == ({"api": [], "The shop": ["api", "my shop"]}, [])
