"""Shell completion of commands and workspace names."""

import subprocess

import pytest

from tests.support.cluster import TOPICBUS


@pytest.mark.parametrize(
    ("words", "offered"), [("topicbus att", "attach"), ("topicbus workspace pin a", "api")]
)
def test_the_shell_completes_commands_and_names(cluster, api, words, offered):
    asked = {"_TOPICBUS_COMPLETE": "complete_bash", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}

    assert cluster.ok(**asked).split() == [offered]


def test_completion_is_installed_for_the_shell_that_asks(cluster):
    # With a command after it, bash stays as the parent.
    script = ["bash", "-c", '"$0" --install-completion && source ~/.bashrc && complete -p topicbus', TOPICBUS]
    done = subprocess.run(script, env=cluster.env, capture_output=True, text=True, timeout=60)

    assert done.returncode == 0 and "-F _topicbus_completion topicbus" in done.stdout, done.stderr
