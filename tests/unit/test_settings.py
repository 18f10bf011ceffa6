"""Settings, from the file, the environment and flags."""

import pytest
from msgspec.structs import replace

from topicbus_shared.base.errors import ConfigError
from topicbus_shared.config.home import find_home
from topicbus_shared.config.settings import Settings, load_settings

TOKEN = "123456789:AAsecretsecretsecretsecretsecret"
CLEAN = f'token = "{TOKEN}"\nowner = 7\nallowed_users = [8, 9]\n'


@pytest.fixture
def load(tmp_path):
    home = find_home({"TOPICBUS_HOME": str(tmp_path)})

    def load(content, flags=None, **env):
        home.config_file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_settings(home, env, flags)

    return load


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        f"token\u00a0= “{TOKEN}”\rowner = 7\rallowed_users = [8, 9]",
        f'token = " {TOKEN} "\nowner = "7"\nallowed_users = "8, 9"',
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(load, content):
    settings = replace(load(content), shared={})  # That field keeps the values as they were written.
    assert settings == Settings(token=TOKEN, owner=7, allowed_users=frozenset({8, 9}))


def test_flags_beat_variables_which_beat_the_file(load):
    assert load(CLEAN, TOPICBUS_OWNER="").owner == 7
    assert load(CLEAN, TOPICBUS_OWNER="5").owner == 5
    assert load(CLEAN, {"owner": "4"}, TOPICBUS_OWNER="5").owner == 4
    assert load(CLEAN, TELEGRAM_BOT_TOKEN="1:b").token == "1:b"
    assert TOKEN not in repr(load(CLEAN))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("ownr = 7", "Did you mean 'owner'"),
        ("owner = true", "owner in .* must be a numeric Telegram user id, not True"),
        ("max_slots = 0", "from 1 to 702"),
        ('listen = "0.0.0.0:99999"', "like 0.0.0.0:7465"),
        ('[workspaces]\npath = "a"', r"with a line \[\[workspaces\]\]"),
        ('[[workspaces]]\npath = "a"\nagnet = "pi"', "number 1 .* Did you mean 'agent'"),
        ('[[workspaces]]\npath = "a"\nowner = 7', "Move it above"),
        ('[[workspaces]]\nagent = "pi"', "missing required field `path`"),
        ('[[workspaces]]\npath = "a"\nagent = "hal"', "must be one of claude"),
        ('[[workspaces]]\npath = "a"\nagent = "pi"\nexec = "cat"', "exactly one"),
        ("send_rate = nan", "messages a second"),
        ('api_url = "localhost:8081"', "http://"),
        (f'owner = "{TOKEN}"', "numeric"),
        (f'token = "bot {TOKEN}"', "BotFather"),
        (f"token = {TOKEN}", "not valid TOML.*line 1"),
        (b"owner = '\xe9'", "not UTF-8"),
    ],
)
def test_a_bad_setting_is_named_without_the_token(load, content, words):
    with pytest.raises(ConfigError, match=words) as caught:
        load(content)
    assert "secret" not in str(caught.value)


def test_a_choice_may_be_in_any_case(load):
    settings = load('on_limit = "Wait"\non_interrupt = "CONTINUE"\nactivity = "Off"\nlog_format = "JSON"')
    assert (settings.on_limit, settings.on_interrupt) == ("wait", "continue")
    assert (settings.activity, settings.log_format) == ("off", "json")


def test_profiles_share_nothing(tmp_path):
    homes = [find_home({"TOPICBUS_HOME": str(tmp_path), "TOPICBUS_PROFILE": name}) for name in ("", "a", "b")]
    assert len({path for home in homes for path in (home.config_file, home.store, home.socket)}) == 9


@pytest.mark.parametrize("address", ["7465", '":7465"', '"*:7465"', '"tcp://0.0.0.0:7465"', '"tcp://*:7465"'])
def test_listen_may_be_just_a_port(load, address):
    assert load(f"listen = {address}").listen == "0.0.0.0:7465"
