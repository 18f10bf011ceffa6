"""A machine that `topicbus up` serves: a root with repositories, and two names for the scripted agent."""

import json
import os
import shutil
from pathlib import Path

from tests.support.cluster import SCRIPTED, make_repository, wait_for


def set_up(cluster, *repositories, agents=("one",), config="", machine=None):
    """Writes the config. Returns the variables for that machine's commands."""
    env = cluster.far(machine) if machine else {}
    root, home = cluster.root / (machine or "code"), Path((cluster.env | env)["TOPICBUS_HOME"])
    for directory in (root, home):
        directory.mkdir(exist_ok=True)
    for name in repositories:
        make_repository(root / name)
    tables = "".join(f"[agents.{agent}]\ncommand = {json.dumps(SCRIPTED)}\n" for agent in agents)
    (home / "config.toml").write_text(f'roots = ["{root}"]\n{config}\n{tables}')
    # No agent that is installed on the machine that runs the tests may be offered.
    (tools := cluster.root / "bin").mkdir(exist_ok=True)
    for program in ("git", "sync", "sh", "env", "sleep", "cat"):
        if not (tools / program).exists():
            os.symlink(shutil.which(program), tools / program)
    return env | {"PATH": str(tools)}


def start_up(cluster, env, machine=None):
    earlier = _supervisor_pid(cluster, machine)
    up = cluster.spawn("up", **env)
    up.wait_until(
        lambda: _supervisor_pid(cluster, machine) not in (None, earlier), "the supervisor to connect"
    )
    return up


def opened(cluster, name, directory=None):
    """Waits for a workspace that is being opened."""
    wait_for(lambda: name in cluster.topic_names(), expected=f"the topic {name}", found=cluster.topic_names)
    return cluster.workspace(name, directory=directory or f"code/{name}")


def hears_outside(cluster, words):
    def found():
        return [message.text for message in cluster.outside_topics()]

    return wait_for(
        lambda: [each for each in cluster.outside_topics() if words in each.text],
        expected=f"a message with {words!r}",
        found=lambda: f"There are {found()}.",
    )[-1]


def _supervisor_pid(cluster, machine):
    return next((each["pid"] for each in cluster.status()["supervisors"] if each["machine"] == machine), None)
