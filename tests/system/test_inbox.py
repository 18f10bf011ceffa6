"""Projects and workspaces as one inbox: orders from the command line, the chat and buttons; the dashboard."""

import json
import re
import signal

import pytest

from tests.support.cluster import SCRIPTED, query, wait_for
from tests.support.terminal import Terminal
from topicbus_shared.journal.ownership import journal_lock


def state(workspace):
    return workspace.status["state"]


def projects(cluster):
    return json.loads(cluster.ok("project", "list", "--json"))


def board(cluster, words=""):
    return wait_for(lambda: [m for m in cluster.outside_topics() if m.pinned and words in m.text])[0]


def tap(cluster, message, label):
    tapped = cluster.user.tap(message, label)
    return wait_for(lambda: tapped.answer)


def test_settling_waits_for_work_and_a_prompt_unsettles(cluster, api):
    prompt = api.hold()
    assert "rule: turn-running" in cluster.refused("workspace", "settle", "api")
    api.release()
    api.reply_to(prompt)

    assert cluster.ok("workspace", "settle", "A") == "Settled api.\n"
    first = api.status
    assert api.ask("/settle").text == "Settled api."
    assert (first["state"], first["settled_at"]) == ("settled", api.status["settled_at"])
    api.ask("more")
    assert state(api) == "idle"


def test_a_request_blocks_settling_until_it_goes_stale_with_its_agent(cluster, leader):
    api = cluster.follow("api", "--acp", SCRIPTED)
    api.ask("ask")
    assert state(api) == "needs you"
    assert "rule: request-open" in api.ask("/settle").text
    assert "rule: request-open" in cluster.refused("workspace", "snooze", "api", "2h")

    api.process.kill()
    api.hears("interrupted")
    cluster.ok("workspace", "settle", "api")


def test_a_prompt_that_nobody_picks_up_stops_blocking_and_is_kept(cluster, api):
    api.process.stop()
    prompt = api.say("later")
    wait_for(lambda: api.status["waiting"])
    assert "rule: prompt-waiting" in cluster.refused("workspace", "settle", "api")
    query(cluster.home.store, "UPDATE workspaces SET body = json_set(body, '$.unclaimed_since', 1.0)")

    cluster.ok("workspace", "settle", "api")
    assert api.start().reply_to(prompt).text == "echo: later"
    assert state(api) == "idle"


def test_an_archived_workspace_keeps_its_prompts_across_restarts(cluster, leader, api):
    cluster.ok("workspace", "archive", "api")
    assert "rule: already-archived" in cluster.refused("workspace", "archive", "api")
    assert "rule: archived" in cluster.refused("workspace", "settle", "api")
    offer = api.ask("one")
    api.ask("two")
    api.process.kill()
    leader.kill()
    cluster.lead()
    api.start()
    assert (api.started, api.status["waiting"], api.status["archived"]) == ([], 2, True)

    assert tap(cluster, offer, "Unarchive") == "Unarchived api."
    wait_for(lambda: api.answers == ["echo: one", "echo: two"])
    assert "rule: not-archived" in tap(cluster, offer, "Unarchive")


def test_a_snooze_silences_answers_but_not_a_failure(cluster, api):
    first = api.hold()
    api.queue("nap 600", "raise no")  # The nap keeps the failure, which ends a snooze, from coming early.
    assert "rule: time-past" in cluster.refused("workspace", "snooze", "api", "2001-01-01")
    assert "Write 2h" in cluster.refused("workspace", "snooze", "api", "soon", status=2)
    assert "Snoozed api until" in api.ask("/snooze 2h").text
    assert state(api) == "snoozed"
    cluster.ok("agent", "notify", "psst", "--workspace", "api")
    assert api.hears("psst").silent
    api.release()

    assert api.reply_to(first).silent
    wait_for(lambda: api.started == ["hold", "nap 600"])
    api.has_status(waiting=1)
    api.say("/stop")
    assert not api.hears("This turn failed").silent
    assert (state(api), api.status["remark"]) == ("idle", "last turn failed")


def test_a_forced_project_deletion_takes_its_workspaces_through_the_ledger(cluster, api):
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

    assert "was deleted" in tap(cluster, api.hears("interrupted"), "Retry")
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


def test_every_order_works_from_the_chat(cluster, api):
    (cluster.root / "web").mkdir()
    for said, told in (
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
        ("/settle nobody", "rule: unknown-workspace"),
        ('/project delete "all of it"', "rule: project-not-empty"),
    ):
        assert told in api.ask(said).text

    api.say("/delete web")
    assert "Deleted web" in tap(cluster, api.hears("Delete web, with its topic?"), "Delete")
    api.say('/project delete "all of it" —force')
    tap(cluster, api.hears("Delete the project All of it, with api"), "Delete")
    wait_for(lambda: cluster.topic_names() == [])
    assert projects(cluster) == []


def test_a_project_can_be_updated_and_deleted_by_buttons(cluster, api):
    listing = api.ask("/project")
    tap(cluster, listing, "api …")
    assert tap(cluster, api.hears("Choose its default agent"), "codex") == "Updated api."
    assert projects(cluster)[0]["agent"] == "codex"

    tap(cluster, listing, "api …")
    tap(cluster, api.hears("workspace · codex"), "Delete…")
    assert "Deleted the project api" in tap(cluster, api.hears("Delete the project api, with api"), "Delete")


def test_an_order_that_needs_words_asks_for_a_reply_which_never_reaches_the_agent(cluster, leader, api):
    def blank(card, label, words):
        tap(cluster, card, label)
        return api.hears(f"Reply to this message with {words}")

    def reply(question, text):
        return api.reply_to(cluster.user.say(text, reply_to=question)).text

    (root := cluster.root / "my shop").mkdir()
    question = blank(api.ask("/project"), "New project…", "the path of the new project")
    assert "rule: root-taken" in reply(question, str(api.path))
    leader.kill()
    cluster.lead()
    assert f"Created a project at {root}" in reply(question, f"“{root}”")
    assert "Already answered" in reply(question, str(cluster.root))

    wait_for(lambda: api.status["online"])  # A card is never brought up to date.
    api.say("/workspace")
    question = blank(api.hears("A · api: idle"), "Project…", "the new project of api")
    assert "Updated api" in reply(question, "my shop")
    listing = api.ask("/project")
    tap(cluster, listing, "my shop …")
    question = blank(api.hears("Choose its default agent"), "Title…", "the new title of my shop")
    assert "Updated" in reply(question, "The shop")
    tap(cluster, listing, "my shop …")
    question = blank(api.hears(f"The shop · {root}"), "New workspace…", "the path of a directory")
    assert "Created my shop" in reply(question, str(root))

    found = {each["title"]: sorted(each["workspaces"]) for each in projects(cluster)}
    assert (found, api.started) == ({"api": [], "The shop": ["api", "my shop"]}, [])


def test_the_dashboard_is_one_pinned_message_across_leaders(cluster):
    cluster.configure(dashboard="true")
    leader = cluster.lead()
    asking, busy = cluster.follow("asking", "--acp", SCRIPTED), cluster.follow("busy")
    cluster.follow("idle")
    cluster.follow("gone").process.stop()
    asking.ask("ask")
    busy.hold()
    watching = cluster.spawn("status", "--watch")

    first = board(cluster, "1 needs you · 1 working · 1 idle · 1 offline")
    assert "Needs you\nA · asking\n" in first.text and first.silent
    watching.wait_for_log("Needs you (1)\n  A  asking\n\nWorking (1)\n  B  busy")
    leader.kill()
    cluster.lead()
    assert tap(cluster, first, "Settle") == "Settled idle."
    tap(cluster, first, "D gone …")
    card = wait_for(lambda: [m for m in cluster.outside_topics() if "Snooze 1 h" in m.buttons])[0]
    assert "Snoozed gone" in tap(cluster, card, "Snooze 1 h")

    assert board(cluster, "1 needs you · 1 working · 1 snoozed · 1 settled").message_id == first.message_id
    watching.wait_for_log("Settled (1)\n  C  idle")
    cluster.user.say("/workspace snooze gone 1s")
    board(cluster, "1 offline")


def test_in_a_terminal_the_board_is_redrawn_with_pinned_ones_first_until_ctrl_c(cluster, api):
    cluster.follow("web")
    with Terminal(cluster, "status", "--watch") as watch:
        watch.shows("Idle (2)")
        cluster.ok("workspace", "pin", "web")
        wait_for(lambda: re.search(r"\x1b\[2K.*web 📌\s+A +api", watch.screen, re.DOTALL))

        watch.popen.send_signal(signal.SIGINT)
        watch.shows("\x1b[?25h")  # The cursor is back.
        assert watch.popen.wait(40) == 0


@pytest.mark.long
@pytest.mark.parametrize(("in_group", "gap_s"), [(False, 2), (True, 10)], ids=["private chat", "forum"])
def test_a_burst_of_changes_costs_one_dashboard_edit_in_each_gap(cluster, in_group, gap_s):
    if in_group:
        cluster.use_group()
    cluster.configure(dashboard="true")
    cluster.lead()
    api = cluster.follow("api")
    api.hold()
    board(cluster)
    sent = []

    def change_until_edited_twice():
        sent.append(api.say("one more"))  # The dashboard counts waiting prompts, so each is a change.
        edits = cluster.sim.calls("editMessageText")
        return len(edits) >= 2 and edits[:2]

    earlier, later = wait_for(change_until_edited_twice, 60, 0.25)
    assert later.at - earlier.at >= gap_s - 0.1
    assert earlier.params["text"] != later.params["text"] and len(sent) > 2


@pytest.mark.long
def test_a_group_s_dashboard_links_to_its_topics_and_comes_back_when_deleted(cluster):
    cluster.use_group()
    cluster.configure(dashboard="true")
    cluster.lead()
    api = cluster.follow("api")
    link = f"/{api.topic.thread_id}"  # The first version may be older than the topic.
    wait_for(lambda: any(each.get("url", "").endswith(link) for each in board(cluster).entities))
    first = board(cluster)

    cluster.user.delete(first)
    api.ask("/settle")
    assert board(cluster, "1 settled").message_id != first.message_id


def test_events_can_be_followed_and_filtered(cluster, api):
    web = cluster.follow("web")
    following = cluster.spawn("events", "--follow", "--workspace", "api")
    web.ask("not this")
    api.ask("this \x1b[31m one")

    following.wait_for_log("turn.ended")
    kinds = [line.split()[3] for line in following.log.splitlines()]
    assert kinds == ["workspace.created", "turn.requested", "turn.started", "turn.ended"]
    assert "\x1b" not in following.log
