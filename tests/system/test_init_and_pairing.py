"""From a token to a paired bot: `topicbus init`, the pairing code and profiles."""

import json
import re
import tomllib

import pytest

from tests.support.cluster import wait_for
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


def test_init_in_a_terminal_is_all_that_follow_needs(fresh):
    del fresh.env["TELEGRAM_BOT_TOKEN"]
    fresh.env["PATH"] = str(fresh.root)  # With no agent and no repository, it has nothing more to ask.
    with Terminal(fresh, "init") as init:
        init.shows("Token: ")
        init.enter("123456:wrong")
        init.shows("does not know this token"), init.shows("Token: ", times=2)
        init.enter(f" {fresh.sim.token} ")
        init.shows("Waiting"), init.shows("█▀"), init.shows("npm install -g @agentclientprotocol/codex-acp")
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
    code = code_in(printed := fresh.ok("init"))
    assert f"?startgroup={code}&admin=manage_topics+delete_messages+pin_messages\n" in printed
    assert 'each message that you write in "All" opens a new one' in printed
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


def test_init_points_out_a_leader_that_runs_with_the_old_settings(fresh):
    leader = fresh.lead()

    assert f"(pid {leader.pid})" in fresh.ok("init", "--owner", "77")
