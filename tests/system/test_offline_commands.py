"""The commands that the bot suggests for an offline workspace, each run as it is printed."""

import re
import shutil

import pytest

from tests.support.cluster import HANDLER, SCRIPTED, free_port, git, make_repository, wait_for

pytestmark = pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")


def code_in(message):
    [entity] = [each for each in message.entities if each["type"] == "code"]
    start = entity["offset"] * 2
    return message.text.encode("utf-16-le")[start : start + entity["length"] * 2].decode("utf-16-le")


def run_as_printed(cluster, command):
    """In another directory, and in a shell that knows nothing of the home."""
    return cluster.start(["bash", "-c", f"cd /; unset TOPICBUS_HOME TOPICBUS_PROFILE; exec env {command}"])


def suggestion_for(workspace, text):
    prompt = workspace.say(text)
    return prompt, code_in(workspace.hears("is offline"))


@pytest.mark.long
def test_each_comes_back_with_its_own_runner(cluster, leader):
    odd = cluster.workspace("-it's $x", "--exec", "sh -c 'tr a-z A-Z' secret", directory="a `b` $(c) 'é\"")
    odd.arguments = (*odd.arguments[:2], f"--name={odd.name}", "--no-promote")
    odd.start().process.stop()
    cluster.ok("project", "update", str(odd.path), "--agent", "pi")

    make_repository(cluster.root / "api")
    follower = cluster.spawn("follow", str(cluster.root / "api"), "--worktree=fix", *HANDLER, "--no-promote")
    wait_for(lambda: "api-fix" in cluster.slots().values())
    tree = cluster.workspace("api-fix", directory="api.worktrees/fix")
    assert tree.ask("hi").text == "echo: hi"
    follower.kill()
    git(tree.path, "checkout", "-q", "--detach")

    for workspace, answer in ((odd, "HELLO"), (tree, "echo: hello")):
        prompt, command = suggestion_for(workspace, "hello")
        run_as_printed(cluster, command)
        assert workspace.reply_to(prompt).text == answer and "secret" not in command
    tree.say_and_hear("/unbranch", "Remove the worktree")


def test_one_on_a_joined_machine_names_that_machine_s_home_and_profile(cluster):
    cluster.configure(listen=f"127.0.0.1:{free_port()}")
    cluster.lead()
    web = cluster.workspace("web", *HANDLER, "--join", cluster.invite("--name", "laptop"))
    web.start(**cluster.far("laptop"), TOPICBUS_PROFILE="work").process.stop()

    prompt, command = suggestion_for(web, "hello")
    run_as_printed(cluster, command)
    assert web.reply_to(prompt).text == "echo: hello" and web.status["machine"] == "laptop"


def test_one_that_never_had_an_agent_gets_an_installed_one(cluster):
    (cluster.root / "my api").mkdir()
    cluster.lead()
    cluster.home.config_file.write_text(f'[agents.claude]\ncommand = "{SCRIPTED}"')
    [command] = re.findall("`(.*)`", cluster.ok("workspace", "create", "my api", "--name", "new"))
    workspace = cluster.workspace("new", directory="my api")
    prompt = workspace.say("hello")

    run_as_printed(cluster, command)
    assert workspace.reply_to(prompt).text == "echo: hello"
