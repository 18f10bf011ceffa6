"""Where a workspace's `check` and `allow_run` come from, and how they are switched off."""

import pytest
from msgspec.structs import replace

from topicbus.follow_choices import as_before, choose_options
from topicbus.supervisor.consent import child_for
from topicbus_follower.workspace import locate_workspace
from topicbus_protocol.messages import Assignment
from topicbus_shared.config.follow_options import FollowOptions
from topicbus_shared.config.home import find_home
from topicbus_shared.config.saved_options import save_options
from topicbus_shared.config.settings import load_settings

BOTH = 'check = "make test"\nallow_run = true'


@pytest.fixture
def home(tmp_path):
    return find_home({"TOPICBUS_HOME": str(tmp_path)})


@pytest.fixture
def api(tmp_path):
    (tmp_path / "api").mkdir()
    return locate_workspace(tmp_path / "api", None)


def load(home, text):
    home.config_file.write_text(text)
    return load_settings(home, {})


def test_a_project_s_are_not_saved_and_a_workspace_switches_them_off_for_its_branches_too(home, api):
    settings = load(home, f'[[projects]]\npath = "api"\n{BOTH}')
    given = FollowOptions(str(api.path), agent="claude")

    own, effective = choose_options(given, home, settings, api)
    assert (effective.check, effective.allow_run, own.check, own.allow_run) == (
        "make test",
        True,
        None,
        False,
    )
    branch = replace(given, check="", switched_off=frozenset({"allow_run"})).for_branch()
    effective = choose_options(branch, home, settings, api).effective
    assert (effective.check, effective.allow_run) == ("", False)
    assert {"--check=", "--no-allow-run"} <= {*branch.arguments(promote=True)}


def test_only_again_brings_allow_run_back(home, api):
    save_options(home, api.id, FollowOptions(str(api.path), acp="mine", check="make", allow_run=True))
    bare = FollowOptions(str(api.path))

    assert not choose_options(bare, home, load(home, ""), api).effective.allow_run
    assert (as_before(bare, home, api).check, as_before(bare, home, api).allow_run) == ("make", True)
    assert not as_before(replace(bare, switched_off=frozenset({"allow_run"})), home, api).allow_run


def test_an_opened_workspace_has_them_only_from_its_own_table(home, api):
    settings = load(home, f'roots = ["."]\n[[workspaces]]\npath = "api"\nagent = "claude"\n{BOTH}')

    def flags(name):
        return {*child_for(home, settings, Assignment(str(api.path), name, "codex", "awake")).arguments}

    assert {"--check=make test", "--allow-run"} <= flags("api") and "--allow-run" not in flags("other")
