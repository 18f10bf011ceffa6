"""`topicbus doctor` finds each fault and gives its fix."""

import json
import signal
import threading
import urllib.request

from tests.support.cluster import SCRIPTED, query, wait_for
from tests.support.machine import set_up, start_up


def findings(cluster, *flags):
    """The failed checks, each of which must have a fix."""
    done = cluster.run("doctor", "--json", *flags)
    failed = {each["check"]: each for each in json.loads(done.stdout)["checks"] if not each["ok"]}
    assert done.returncode == bool(failed) and all(each["fix"] for each in failed.values())
    assert cluster.sim.token not in done.stdout + done.stderr
    return {check: f"{each['text']} {each['fix']}" for check, each in failed.items()}


def test_doctor_finds_a_running_system_healthy_and_leaves_it_alone(cluster, api):
    wait_for(lambda: cluster.sim.calls("getUpdates")[-1].status is None and not api.status["unsent"])
    cluster.sim.clear_calls()

    assert "FAIL" not in cluster.ok("doctor")
    methods = {call.method for call in cluster.sim.calls() if call.params.get("limit") != 100}
    assert methods - {"editForumTopic"} == {"getMe", "getWebhookInfo", "getChat"}
    assert cluster.status()["problems"] == [] and cluster.status()["leader"]["epoch"] == 1


def test_doctor_gives_the_fix_for_each_fault_of_the_bot(cluster):
    cluster.use_group(forum=False, bot_admin=False)
    cluster.sim.set_webhook("https://example.com/hook")
    found = findings(cluster)

    assert found.keys() == {"webhook", "topics", "group rights", "privacy mode"}
    assert "deleteWebhook" in found["webhook"] and "Manage Topics" in found["group rights"]
    cluster.sim.revoke_token()
    assert "@BotFather" in findings(cluster)["token"]


def test_doctor_hears_a_foreign_poller_and_confirms_no_update(cluster):
    def rival():
        wait_for(lambda: cluster.sim.calls("getUpdates"))
        urllib.request.urlopen(f"{cluster.sim.api_url}/bot{cluster.sim.token}/getUpdates?timeout=1").close()

    (thread := threading.Thread(target=rival)).start()
    assert "Another program" in findings(cluster)["polling"]
    thread.join()
    cluster.user.say("unread")
    assert findings(cluster) == {} and cluster.sim.pending_updates() == 1


def test_doctor_gives_the_fix_for_each_fault_of_the_machine(cluster, leader, api):
    wait_for(cluster.has_sent_all)
    api.process.stop()
    cluster.sim.fail("502", "deleteForumTopic")
    cluster.confirm(cluster.review())
    cluster.home.bus_key.chmod(0o644)
    found = findings(cluster)
    assert "chmod 600" in found["file modes"] and "--kept A" in found["fences"]

    leader.pause()
    assert "does not answer" in findings(cluster)["leader"]
    leader.resume()
    query(api.journal, "PRAGMA application_id = 1")
    assert "damaged" in findings(cluster)["stores"]


def test_doctor_finds_the_listed_workspaces_that_could_never_run(cluster, leader):
    for name in ("api", "web"):
        (cluster.root / name).mkdir()
    for name in ("run", "api/run"):  # The first is where doctor is started, which must not count.
        (cluster.root / name).touch(mode=0o755)
    cluster.home.config_file.touch(mode=0o600)
    api = '[[workspaces]]\npath = "~/api"\nexec = "./run"\n'

    for more, check, words in (
        (api.replace("api", "web"), "agent", "./run was not found"),
        (api, "workspace", "listed twice"),
        (api + 'name = " api "', "workspace", "listed twice"),
        (api + 'worktree = "fix"', "workspace", "not in a git repository"),
    ):
        cluster.home.config_file.write_text(api + more)
        assert words in findings(cluster)[check]


def test_doctor_says_when_no_follower_could_start_a_leader(cluster, leader, api):
    leader.stop()
    cluster.use_group()

    assert "run `topicbus leader` by hand once" in findings(cluster)["leader"]


def test_doctor_tries_each_configured_agent(cluster, leader):
    (cluster.root / "api").mkdir()
    cluster.home.config_file.touch(mode=0o600)
    cluster.home.config_file.write_text(f'[[workspaces]]\npath = "../api"\nacp = {json.dumps(SCRIPTED)}\n')
    assert findings(cluster) == {}

    (cluster.root / "api/logged-out").touch()
    assert "no working credentials" in findings(cluster)["agent"]
    cluster.env["PATH"] = str(cluster.root)  # So that no agent of this machine's is found.
    assert "npm install" in findings(cluster, "--agent", "codex")["agent"]
    assert [each.pid for each in cluster.descendants()] == [leader.pid]


def test_doctor_names_an_old_node_before_the_agent_is_installed(cluster, leader):
    (cluster.root / "node").write_text("#!/bin/sh\necho v20.20.2\n")
    (cluster.root / "node").chmod(0o755)
    cluster.env["PATH"] = str(cluster.root)

    found = findings(cluster, "--agent", "claude")
    assert "Node 20.20.2 is too old" in found["node"] and "npm install" in found["agent"]


def test_a_live_run_leaves_a_running_leader_and_its_topics_alone(cluster, api):
    topic = api.topic
    cluster.sim.set_same_name_notices(True)

    assert findings(cluster, "--live").keys() == {"same name"}
    assert api.ask("hi").text == "echo: hi" and cluster.sim.topics(cluster.chat_id) == [topic]
    status = cluster.status()
    assert (status["problems"], status["parked"], status["held"], status["phase"]) == ([], [], 0, "stable")
    assert all(call.params["limit"] == 100 for call in cluster.sim.calls("getUpdates"))
    assert "without it" in cluster.refused("doctor", "--live", "--agent", "claude", status=2)


def test_a_live_run_cleans_up_after_ctrl_c(cluster):
    doctor = cluster.spawn("doctor", "--live", TOPICBUS_SEND_RATE="0.01")
    wait_for(cluster.topic_names)

    assert doctor.stop(signal.SIGINT) == 1
    assert cluster.topic_names() == [] and "the topic is deleted" in doctor.log


def test_a_live_run_keeps_its_topic_if_a_workspace_has_been_moved_there(cluster, api):
    doctor = cluster.spawn("doctor", "--live", TOPICBUS_SEND_RATE="0.01")
    [scratch] = wait_for(lambda: cluster.sim.topics(cluster.chat_id)[1:])
    question = cluster.reply_to(cluster.say_in(scratch, "hello"))
    cluster.user.tap(question, next(label for label in question.buttons if "here" in label))
    api.has_status(thread_id=scratch.thread_id)

    assert doctor.stop(signal.SIGINT) == 1
    assert cluster.count_deletions() == 0 and "may have left" in doctor.log


def test_doctor_checks_what_opening_from_the_chat_needs(cluster, leader):
    env = set_up(cluster, agents=())
    cluster.env |= env
    (cluster.root / "code").rmdir(), cluster.home.config_file.chmod(0o600)
    assert findings(cluster).keys() == {"roots", "agents"}

    (cluster.root / "code").mkdir()
    (agent := cluster.root / "bin/codex-acp").write_text(f'#!/bin/sh\n[ "$MY_KEY" ] && exec {SCRIPTED}\n')
    agent.chmod(0o755)
    config = cluster.home.config_file
    config.write_text(f'token = "{cluster.sim.token}"\n{config.read_text()}')
    cluster.ok("service", "install", "--no-start")
    assert findings(cluster).keys() == {"agent", "supervisor"}

    (cluster.home.state / "service.env").write_text("MY_KEY=dummy")
    start_up(cluster, env)
    assert findings(cluster) == {}
