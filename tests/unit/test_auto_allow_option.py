"""`auto_allow` needs a sandbox, wherever each of the two comes from."""

import pytest

from topicbus.follow_choices import choose_options
from topicbus_follower.workspace import locate_workspace
from topicbus_shared.base.errors import ConfigError
from topicbus_shared.config.follow_options import FollowOptions
from topicbus_shared.config.home import find_home
from topicbus_shared.config.settings import load_settings


def choose(root, project, **given):
    home = find_home({"TOPICBUS_HOME": str(root)})
    home.config_file.write_text(f'[[projects]]\npath = "."\n{project}')
    options = FollowOptions(str(root), agent="claude", **given)
    return choose_options(options, home, load_settings(home, {}), locate_workspace(root, None)).effective


def test_either_may_come_from_the_project(tmp_path):
    assert choose(tmp_path, "sandbox = true", auto_allow=True).auto_allow
    assert "--auto-allow" in choose(tmp_path, "auto_allow = true", sandbox=True).for_branch().arguments(
        promote=True
    )
    assert not choose(tmp_path, "auto_allow = true", switched_off=frozenset({"auto_allow"})).auto_allow


@pytest.mark.parametrize(
    ("project", "given"),
    [
        ("", {"auto_allow": True}),
        ("auto_allow = true", {}),
        ("auto_allow = true\nsandbox = true", {"switched_off": frozenset({"sandbox"})}),
    ],
)
def test_it_is_refused_without_a_sandbox(tmp_path, project, given):
    with pytest.raises(ConfigError, match="needs a sandbox"):
        choose(tmp_path, project, **given)
