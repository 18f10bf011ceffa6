"""Agents from the config's `[agents.NAME]`, and changing a workspace from one agent to another."""

import json
import tarfile

import pytest

from tests.support.cluster import SCRIPTED

SECRET = "sk-very-private-0123456789"


@pytest.fixture(autouse=True)
def config(cluster):
    cluster.home.state.mkdir(exist_ok=True, mode=0o700)
    cluster.home.config_file.touch(mode=0o600)
    cluster.home.config_file.write_text(
        f"""
        [agents.mine]
        command = "{SCRIPTED}"
        env = {{ WHO = "mine", MY_KEY = "{SECRET}" }}
        [agents.yours]
        command = "{SCRIPTED}"
        [agents.broken]
        command = ["sh", "-c", "echo bad key $MY_KEY >&2", "{SECRET}"]
        env.MY_KEY = "{SECRET}"
        [[projects]]
        path = "~/api"
        agent = "mine"
        mode = "read-only"
        """
    )


def about(workspace):
    return json.loads(workspace.ask("about").text)


def test_a_change_of_agent_and_back_passes_on_no_session_model_or_mode(cluster, leader):
    api = cluster.workspace("api", "--model", "Large").start(WHO="the shell")
    (api.path / "resumable").touch()
    first = about(api)
    assert (first["env"]["WHO"], first["model"], first["mode"]) == ("mine", "large", "read-only")
    api.say_and_hear("/mode default", "The mode is now")
    assert "already has a follower" in cluster.refused("follow", "api", "--exec", "cat")

    def change_to(*flags):
        api.process.stop()
        api.arguments = (*flags, "--no-promote")
        api.start()
        return api.ask("remember").text, about(api)

    earlier, state = change_to("--again")
    assert (earlier, state["model"], state["mode"]) == ("earlier: about;", "large", "default")
    earlier, state = change_to("--agent", "yours")
    assert (earlier, state["model"], state["mode"]) == ("earlier:", "small", "auto")
    assert "MY_KEY" not in state["env"]
    api.say_and_hear("/mode auto", "The mode is now")
    earlier, state = change_to("--agent", "mine")
    assert (earlier, state["mode"]) == ("earlier:", "read-only")

    cluster.ok("backup", "all.tar.gz")
    with tarfile.open(cluster.root / "all.tar.gz") as tar:
        [saved] = [name for name in tar.getnames() if name.endswith("follow.json")]
    cluster.ok("--profile", "new", "restore", "all.tar.gz")
    assert json.loads((cluster.home.state / "profiles/new" / saved).read_text())["agent"] == "mine"


def test_an_agent_s_secret_shows_in_no_failure_answer_or_log(cluster, leader):
    web = cluster.follow("web", "--agent", "broken")
    assert "bad key <MY_KEY>" in web.ask("hi").text
    cluster.ok("project", "update", "web", "--agent", "yours")
    api = cluster.follow("api", "--agent", "mine")
    assert about(api)["env"]["MY_KEY"] == "<MY_KEY>"

    checked = cluster.run("doctor")
    assert "bad key <MY_KEY>" in checked.stdout and "yours (" in checked.stdout
    assert SECRET not in checked.stdout + checked.stderr + web.process.log + api.process.log + leader.log
