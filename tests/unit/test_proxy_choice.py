"""Which proxy the setting and the variables choose. No test here opens a connection."""

import pytest
from python_socks import ProxyType, parse_proxy_url

from topicbus_shared.base.errors import ConfigError
from topicbus_shared.config.home import find_home
from topicbus_shared.config.settings import Settings, load_settings, proxy_for

API = Settings(api_url="https://api.example")


@pytest.mark.parametrize(
    ("env", "proxy"),
    [
        ({}, ""),
        ({"https_proxy": "p:1", "ALL_PROXY": "socks5://s:2"}, "http://p:1"),
        ({"HTTP_PROXY": "http://p:1", "ALL_PROXY": "socks5://s:2"}, "socks5://s:2"),
        ({"https_proxy": "lower:1", "HTTPS_PROXY": "upper:1"}, "http://lower:1"),
        ({"https_proxy": "", "HTTPS_PROXY": "upper:1"}, "http://upper:1"),
        ({"https_proxy": " ", "ALL_PROXY": " https://p:1\n"}, "https://p:1"),
        ({"ALL_PROXY": "socks5h://s:2"}, "socks5h://s:2"),
    ],
)
def test_the_usual_variables_choose_the_proxy(env, proxy):
    assert proxy_for(API, env) == proxy


def test_socks_with_no_version_means_socks5(tmp_path):
    url = "socks://me:word@host:1080/"
    setting = load_settings(find_home({"TOPICBUS_HOME": str(tmp_path)}), {"TOPICBUS_PROXY": url})

    for proxy in (proxy_for(API, {"ALL_PROXY": url}), proxy_for(setting, {})):
        assert parse_proxy_url(proxy) == (ProxyType.SOCKS5, "host", 1080, "me", "word")


@pytest.mark.parametrize(
    ("api_url", "no_proxy", "is_direct"),
    [
        ("https://api.example", "a, .example", True),
        ("https://api.example", "a  api.example b", True),
        ("https://api.example", "API.Example", True),
        ("https://api.example", "a,*", True),
        ("https://api.example", "ample, a.api.example", False),
        ("https://api.example", "api.example:443", True),
        ("https://api.example", "api.example:80", False),
        ("http://host:8081", "host:8081", True),
        ("http://host:8081", "host", True),
        ("http://host:8081", "host:8082", False),
        ("http://[2001:db8::1]:8081", "2001:db8::1", True),
        ("http://[2001:db8::1]:8081", "[2001:db8::1]:8081", True),
        ("http://[2001:db8::1]:8081", "2001:db8::2", False),
        ("http://127.0.0.1:8081", "", True),
        ("http://localhost:8081", "", True),
        ("http://[::1]:8081", "", True),
    ],
)
def test_loopback_and_no_proxy_hosts_are_reached_directly(api_url, no_proxy, is_direct):
    proxy = proxy_for(Settings(api_url=api_url), {"ALL_PROXY": "http://p:1", "NO_PROXY": no_proxy})
    assert proxy == ("" if is_direct else "http://p:1")


def test_the_setting_beats_every_variable_even_for_loopback():
    settings = Settings(api_url="http://127.0.0.1:8081", proxy="http://set:1")
    assert proxy_for(settings, {"ALL_PROXY": "http://p:1", "NO_PROXY": "*"}) == "http://set:1"


@pytest.mark.parametrize("url", ["socks4://me:secret@s:1", "socks://me:secret@s", "http://me:secret@p:x"])
def test_a_bad_variable_is_named_without_its_password_unless_it_is_not_needed(url):
    with pytest.raises(ConfigError, match="ALL_PROXY must be an address") as caught:
        proxy_for(API, {"ALL_PROXY": url})

    assert "secret" not in str(caught.value)
    assert proxy_for(API, {"ALL_PROXY": url, "NO_PROXY": "example"}) == ""
