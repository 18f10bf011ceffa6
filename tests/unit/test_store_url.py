import os

import pytest

from topicbus_shared.base import text
from topicbus_shared.base.errors import ConfigError
from topicbus_shared.config import host_file
from topicbus_shared.config.file import portable_config
from topicbus_shared.config.home import find_home
from topicbus_shared.config.settings import load_settings
from topicbus_shared.config.store_url import parse_store, passwords_in, where_is


@pytest.fixture
def home(tmp_path):
    return find_home({"TOPICBUS_HOME": str(tmp_path)})


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:Sec@ret@db/bus",
        "postgresql://me:Sec/ret@db/bus",
        "postgresql://me:Sec#ret@db/bus",
        "postgresql://me:12?Sec=ret@db/bus",
        "postgresql://me:Sec%ret@db/bus",
        "postgresql://me:Sec%ffret@db/bus",
        "postgresql://me:Sec ret@db/bus",
        "postgresql://me:Secret/bus",
        "postgresql://me:Secret:db/bus",
        "postgresql://me@db:Secret/bus",
        "postgresql:/me:Secret@db/bus",
        "postgresql+psycopg://me:Secret@db/bus",
        "postgresql://db/bus&password=Secret",
        "postgresql://db/bus password=Secret",
        "postgresql://db/bus?password=a&Secret",
        "postgresql://db?password=a@Secret",
        "'postgresql://me:Secret@db/bus'",
        "host=db password=Secret",
    ],
)
def test_a_mistyped_url_is_refused_and_not_shown(home, url):
    with pytest.raises(ConfigError, match="must be a URL") as refusal:
        load_settings(home, {"TOPICBUS_STORE": url})
    assert "Sec" not in str(refusal.value)


def test_a_url_under_another_key_is_not_shown(home):
    with pytest.raises(ConfigError) as refusal:
        load_settings(home, {"TOPICBUS_LISTEN": "postgresql://me:Secret@db/bus"})
    assert "Secret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("url", "place", "password"),
    [
        ("postgres://me:a%40[b]:c@db:5432/bus?sslmode=verify-full", "db:5432/bus", "a@[b]:c"),
        ("postgresql://me@one,[::1]:6432/bus?password=a+b", "one,[::1]:6432/bus", "a+b"),
        ("postgresql:///bus?host=/run/postgresql&password=x", "/bus", "x"),
    ],
)
def test_a_good_url_gives_its_place_and_password(url, place, password):
    assert where_is(parse_store(url)) == f"the database {place}"
    assert password in passwords_in(url)


def test_a_password_that_is_a_common_word_takes_only_its_own_variables(home, monkeypatch):
    url = "postgresql://topicbus:topicbus@db/bus"
    kept = {"PATH": "/opt/topicbus/bin", "USER": "topicbus"}
    monkeypatch.setattr(os, "environ", kept | {"PGPASSWORD": "topicbus", "DATABASE_URL": url})
    monkeypatch.setattr(text, "_secrets", {})
    monkeypatch.setattr(host_file, "_removed_variables", {})

    host_file.hide_store(home, url)

    assert os.environ == kept
    assert text.redact(f"Run topicbus on {url}") == "Run topicbus on postgresql://topicbus<password>db/bus"


@pytest.mark.parametrize("rest", ["owner = 1\n", "owner = not TOML\n"])
def test_a_backups_config_lacks_the_store(home, rest):
    home.config_file.write_text(f'store = "postgresql://me:Secret@db/bus"\n{rest}')
    assert portable_config(home.config_file, {}) == rest.encode()
