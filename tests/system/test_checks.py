"""A check and /run, with real processes and a project's options."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.cluster import HANDLER, is_running, make_repository, wait_for


def test_a_project_s_check_and_run_reach_its_branch_and_the_terminal(cluster, leader):
    make_repository(cluster.root / "api")
    cluster.home.config_file.write_text(
        "[[projects]]\npath = '~/api'\nallow_branch = true\nallow_run = true\ncheck = 'seq 99; grep one a'"
    )
    tree = cluster.workspace("api-fix", directory="api.worktrees/fix")
    tree.path.rmdir()
    cluster.follow("api").say_and_hear("/branch fix", "now serves")
    tree.hears("slot")

    assert "$ echo two > a" in cluster.ok("attach", "api-fix", stdin="/run echo two > a\n")
    failure = tree.hears("❌ The check failed")
    assert tree.status["check"]["passed"] is False and tree.status["remark"] == "check failed"
    assert "api-fix: the check failed in" in cluster.ok("status")

    cluster.tap(failure, "Ask the agent to fix it")
    tree.hears("Its command is: seq 99; grep one a")
    tree.say("sh echo one > a")
    tree.hears("✅ The check passed")
    assert tree.status["remark"] == ""
    [sent] = [call for call in cluster.sim.calls("sendMessage") if "check passed" in call.params["text"]]
    assert sent.params["disable_notification"]


def test_a_pipe_waits_for_the_result_of_a_run_that_is_said_to_be_running(cluster, leader):
    api = cluster.follow("api", *HANDLER, "--allow-run")
    with ThreadPoolExecutor() as pool:
        line = "/run until test -e released; do sleep 0.05; done\n"
        printed = pool.submit(cluster.ok, "attach", "api", stdin=line)
        api.hears("Running your command")
        api.release()

    assert "Running your command" in printed.result() and "✅ Done" in printed.result()


def test_a_run_ends_with_its_killed_follower_and_the_topic_is_told(cluster, leader):
    api = cluster.follow("api", *HANDLER, "--allow-run")
    api.say("/run echo $$ > pid.new; mv pid.new pid; sleep 600")
    wait_for((api.path / "pid").exists)
    api.process.kill()

    api.hears("was cut short when its follower stopped")
    assert not is_running(int((api.path / "pid").read_text()))
