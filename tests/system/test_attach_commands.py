"""The chat's commands, notices and files in `topicbus attach`, and /history in both."""

import re
from pathlib import Path

from tests.support.cluster import wait_for
from tests.support.machine import set_up, start_up
from tests.support.terminal import Terminal


def test_a_change_is_read_and_undone_and_a_file_opened_at_the_terminal(cluster, leader, repo):
    with Terminal(cluster, "attach", "api") as terminal:
        terminal.enter("sh printf 'two \\033[2J\\n' > a")
        terminal.shows("[answered]")
        terminal.enter("/diff")
        terminal.shows("+two \\x1b[2J")
        terminal.enter("/undo")
        terminal.shows("[1] Confirm  [2] Cancel")
        question = wait_for(lambda: [message for message in repo.messages if "Confirm" in message.buttons])[0]
        leader.kill()
        cluster.lead()
        repo.has_status(online=True)
        terminal.enter("1")
        terminal.shows("Undone: a.")
        late = cluster.user.tap(question, "Confirm")
        assert "Already answered" in wait_for(lambda: late.answer)

        name = "notes \x1b[2J.txt"
        (repo.path / name).write_text("read me")
        cluster.ok("agent", "notify", "half \x1b]0;way", "--workspace", "api")
        cluster.ok("agent", "send-file", str(repo.path / name), "--workspace", "api")
        terminal.shows("📣 half \\x1b]0;way")
        terminal.shows("_2J.txt\r\n")
        saved = Path(re.search(r"\(7 B\): (.*)\r", terminal.screen)[1])
        assert saved.read_text() == "read me" and saved.parent.parent == cluster.home.state / "attach"

        terminal.enter("/history printf")
        terminal.shows("[1] Show 1")
        terminal.enter("/status")
        terminal.shows("🌿 main")
        terminal.enter("//status")
        terminal.shows("echo: /status")
        assert "\x1b" not in terminal.screen and terminal.screen.count("Undone: a.") == 1

    repo.hears("echo: /status")
    assert repo.saying("From the terminal:\n/diff") and not repo.saying("🌿")


def test_a_pipe_waits_for_each_question_and_result(cluster, agent):
    done = cluster.run("attach", "api", stdin="/model\nlarge\n/nonsense x\n")

    assert (done.returncode, done.stdout) == (
        0,
        "Which model?\n[1] ✓ Small  [2] Large  [3] Cancel\n= ✅ Large\nThe model is now Large.\n"
        "> /nonsense x\necho: /nonsense x\n[answered]\n",
    )
    refused = cluster.run("attach", "api", stdin="/archive\n/pin\n")
    assert refused.returncode == 1 and "archived" in refused.stdout.splitlines()[-1]
    assert "Choose 1 to" in cluster.refused("attach", "api", stdin="/workspace\n99\n")


def test_a_command_whose_leader_dies_before_it_replies_runs_once(cluster):
    leader = cluster.lead(TOPICBUS_CRASH_AT="terminal.submit:after:2")  # The first write is the attaching.
    cluster.follow("api"), cluster.stand_by()

    done = cluster.run("attach", "api", stdin="/help\n")

    assert leader.exit_status() != 0
    assert (done.returncode, done.stdout.count("/stop · ")) == (0, 1)


def test_a_repository_is_opened_from_a_paged_list(cluster):
    start_up(cluster, set_up(cluster, *(f"app{number}" for number in range(9)), agents=("one", "two")))
    api = cluster.follow("api")

    done = cluster.run("attach", "api", stdin="/open app\nmore\n1\ntwo\n")

    assert done.returncode == 0 and "Page 2 of 2" in done.stdout, done.stdout
    assert re.search(r"app\d is open, with two", done.stdout) and len(api.messages) == 1


def test_a_list_is_shown_again_once_after_a_choice(cluster, api):
    api.hold(), api.queue("second", "third")
    with Terminal(cluster, "attach", "api") as terminal:
        terminal.enter("/queue")
        terminal.shows("Move 2 ahead")
        terminal.enter("move 2 ahead")
        terminal.shows("1. third")
        api.release()
        terminal.shows("echo: second")

        assert terminal.screen.count("1. third") == 1 and "1. second\r\n[" not in terminal.screen


def test_history_takes_a_time_and_words_and_has_approvals(cluster, api):
    api.ask("Größe")
    cluster.user.tap(api.ask("choose tea coffee"), "tea")
    api.hears("chose tea")

    found = cluster.ok("history", "api", "--since", "1 hour ago", "--search", "WHICH")
    assert "> choose tea coffee\n\n- Asked: Which?\n  Answer: ✅ tea\n\nchose tea" in found
    assert "Größe" not in found
    assert "No turn has all of those words" in cluster.run("history", "api", "-s", "milk").stderr
    assert "not understood as a time" in cluster.refused("history", "api", "--since", "soon", status=2)

    cluster.user.tap(api.say_and_hear("/history GRÖSSE 2h", "1 turn with “GRÖSSE” since"), "Show 1")
    api.hears("Größe\n\necho: Größe")
