"""From a token to a paired bot: init, pairing and doctor."""

import json
import os
import re
import threading
import tomllib
import urllib.request

import pytest

from tests.support.cluster import SCRIPTED, query, wait_for
from tests.support.terminal import Terminal


@pytest.fixture
def fresh(cluster):
    cluster.configure(owner="")
    return cluster


def code_in(text):
    return re.findall(r"\?start=(\w+)", text)[-1]


def config(cluster):
    path = cluster.home.config_file
    return tomllib.loads(path.read_text()) if path.exists() else {}


def findings(cluster, *flags):
    """The failed checks, each of which must have a fix."""
    done = cluster.run("doctor", "--json", *flags)
    failed = {each["check"]: each for each in json.loads(done.stdout)["checks"] if not each["ok"]}
    assert done.returncode == bool(failed) and all(each["fix"] for each in failed.values())
    assert cluster.sim.token not in done.stdout + done.stderr
    return {check: f"{each['text']} {each['fix']}" for check, each in failed.items()}


def test_init_in_a_terminal_is_all_that_follow_needs(fresh):
    del fresh.env["TELEGRAM_BOT_TOKEN"]
    with Terminal(fresh, "init") as init:
        init.shows("Token: ")
        init.enter("123456:wrong")
        init.shows("does not know this token"), init.shows("Token: ", times=2)
        init.enter(f" {fresh.sim.token} ")
        init.shows("Waiting"), init.shows("█▀")
        start = fresh.user.say(f"/start {code_in(init.screen)}")
        init.shows("topicbus follow --agent")
        assert init.popen.wait(40) == 0 and fresh.sim.token not in init.screen
    assert fresh.home.config_file.stat().st_mode & 0o777 == 0o600
    assert "# From @BotFather." in fresh.home.config_file.read_text()

    del fresh.env["TOPICBUS_API_URL"]
    assert config(fresh)["api_url"] == fresh.sim.api_url
    assert fresh.follow("api", promote=True).ask("hi").text == "echo: hi"
    assert "Paired" in fresh.reply_to(start).text


def test_init_with_flags_asks_nothing_and_keeps_the_rest_of_a_config(fresh):
    fresh.sim.set_private_topics(False)
    fresh.home.state.mkdir()
    fresh.home.config_file.write_bytes(
        b'\xef\xbb\xbf# mine\r\nactivity = "quiet"\r\n[[workspaces]]\r\npath = "x"\r\n'
    )
    assert "does not know this token" in fresh.refused("init", "--token", "123456:wrong", status=2)

    assert "Threaded Mode" in fresh.ok("init", "--token", fresh.sim.token, "--owner", "77")
    assert config(fresh).items() >= {"owner": 77, "activity": "quiet", "workspaces": [{"path": "x"}]}.items()
    assert "# mine" in fresh.home.config_file.read_text()


def test_init_asks_again_for_a_token_that_was_revoked(cluster):
    cluster.ok("init")
    del cluster.env["TELEGRAM_BOT_TOKEN"]
    cluster.sim.revoke_token()

    assert cluster.run("init", stdin=cluster.sim.token).returncode == 0
    assert config(cluster)["token"] == cluster.sim.token


def test_only_the_code_makes_an_owner_and_only_once(fresh):
    leader, stranger = fresh.lead(), fresh.sim.add_user("Eve")
    standby = fresh.stand_by()
    api = fresh.follow("api")
    leader.wait_for_log("?start=")
    for text in ("/start", "/start 0123456789abcdef01234567", "hello"):
        stranger.say(text)
    fresh.user.say(f"/start {code_in(leader.log)}")
    stranger.say(f"/start {code_in(leader.log)}")

    assert api.ask("hi").text == "echo: hi"
    assert config(fresh) == {"owner": fresh.user.id} and fresh.outside_topics(stranger.id) == []
    leader.kill()
    assert api.ask("again").text == "echo: again" and "?start=" not in standby.log


def test_the_code_in_a_forum_group_picks_that_group_also_before_a_leader_runs(fresh):
    fresh.chat_id = fresh.sim.add_group("Team")
    code = code_in(fresh.ok("init"))
    fresh.user.say(f"/start@{fresh.sim.bot_username} {code}", chat_id=fresh.chat_id)

    assert fresh.follow("api", promote=True).ask("hi").text == "echo: hi"
    assert config(fresh)["chat"] == fresh.chat_id


def test_an_expired_or_forwarded_code_is_replaced(fresh):
    expired = code_in(fresh.ok("init"))
    fresh.home.pairing.write_text(json.dumps({"text": expired, "made_at": 1.0}))
    fresh.user.say(f"/start {expired}")
    leader = fresh.lead()
    leader.wait_for_log("?start=")
    fresh.user.forward(forwarded := code_in(leader.log))

    wait_for(lambda: code_in(leader.log) not in (expired, forwarded))
    assert forwarded != expired and "owner" not in config(fresh)


def test_a_pairing_holds_where_the_config_cannot_be_written(fresh):
    fresh.home.state.mkdir()
    fresh.home.config_file.symlink_to("/dev/null/config.toml")
    leader = fresh.lead()
    leader.wait_for_log("?start=")
    fresh.reply_to(fresh.user.say(code_in(leader.log)))
    leader.kill()

    fresh.lead()
    assert fresh.follow("api").ask("hi").text == "echo: hi"


def test_profiles_keep_two_bots_apart(cluster, api):
    assert json.loads(cluster.ok("--profile", "work", "status", "--json"))["workspaces"] == []
    cluster.ok("--profile", "work", "init", "--owner", "5")

    assert config(cluster) == {} and (cluster.home.state / "profiles/work/config.toml").exists()


def test_a_self_hosted_server_hands_over_files_on_its_disk(cluster, tmp_path):
    cluster.sim.keep_files_in(tmp_path)
    cluster.configure(max_download_mb=30)
    cluster.lead()
    api, data = cluster.follow("api"), os.urandom(21 * 2**20)

    api.reply_to(cluster.user.send_document("big.bin", data, thread_id=api.topic.thread_id))
    assert next(api.path.rglob("big.bin")).read_bytes() == data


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


def test_init_points_out_a_leader_that_runs_with_the_old_settings(fresh):
    leader = fresh.lead()

    assert f"(pid {leader.pid})" in fresh.ok("init", "--owner", "77")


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
