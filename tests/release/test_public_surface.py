"""Nothing that a release made public goes away. Anything may be added.

Each test lists one part of today's surface in the way that the release's list was made. Settings, their
defaults and their variables are in test_config.py, and the JSON that needs no leader in test_printed_json.py.
"""

import ast
import importlib
import signal
import sys
from pathlib import Path

from tests.release.surface.command_line import commands, mcp_tools
from tests.release.surface.python_api import python_names
from tests.release.surface.running_system import running_system

PACKAGES = ("topicbus", "topicbus_shared", "topicbus_leader", "topicbus_follower")


def released(release, name):
    return (release / "surface" / f"{name}.txt").read_text().splitlines()


def gone(release, name, current):
    return sorted(set(released(release, name)) - set(current))


def test_commands_arguments_and_flags_stay(release, cluster):
    assert gone(release, "commands", commands(cluster)) == []


def test_mcp_tools_and_their_arguments_stay(release, cluster):
    assert gone(release, "mcp_tools", mcp_tools(cluster)) == []


def test_python_names_members_and_parameters_stay(release):
    assert gone(release, "python_names", python_names()) == []


def test_slash_commands_json_fields_metrics_and_log_lines_stay(release, cluster):
    lines = released(release, "running_system")
    slash_commands = [line.partition("/")[2] for line in lines if line.startswith("slash command")]

    assert gone(release, "running_system", running_system(cluster, slash_commands)) == []


def test_crash_points_and_other_variables_are_still_named_in_the_source(release):
    folders = (Path(importlib.import_module(package).__file__).parent for package in PACKAGES)
    trees = (ast.parse(file.read_text()) for folder in folders for file in folder.rglob("*.py"))
    constants = {node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)}

    assert gone(release, "names_in_source", constants) == []


def test_a_promoted_leader_starts_in_its_profile_and_dies_at_its_crash_point(cluster):
    """A follower that has run since before an upgrade starts the new code with this hidden flag."""
    (cluster.state / "profiles/other").mkdir(parents=True)
    cluster.command = (sys.executable, "-P", "-m", "topicbus")
    cluster.configure(profile="other", crash_at="epoch.begin:after")
    cluster.run("leader", "--promoted", status=-signal.SIGKILL)

    assert (cluster.state / "profiles/other/leader.db").exists()
