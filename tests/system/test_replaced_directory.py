"""A workspace is its path, also after the directory there is moved away, deleted or replaced."""

import shutil

import psutil
import pytest

from tests.support.cluster import HANDLER, SCRIPTED

RUNNERS = {
    "acp": ("--acp", SCRIPTED),
    "exec": ("--exec", "sh -c 'read text; echo \\\"$text\\\" >> started.jsonl; echo done'"),
    "handler": HANDLER,
}


@pytest.mark.parametrize("runner", RUNNERS)
def test_the_agent_works_in_whichever_directory_is_at_the_path(cluster, leader, runner, monkeypatch):
    api = cluster.workspace("api", *RUNNERS[runner])
    with monkeypatch.context() as patch:
        patch.chdir(api.path)  # As after `cd api; topicbus follow`.
        api.start()
    api.ask("one")

    old = api.path.rename(cluster.root / "api-old")
    api.path.mkdir()
    api.ask("two")
    assert (api.started, (old / "started.jsonl").read_text()) == (["two"], '"one"\n')
    assert psutil.Process(api.process.pid).cwd() == str(api.path)

    shutil.rmtree(api.path)
    refusal = api.ask("three")
    assert f"The directory {api.path} is gone. Put it back" in refusal.text and not api.path.exists()
    api.path.mkdir()
    cluster.user.tap(refusal, "Retry")
    api.ask("four")
    assert api.started == ["three", "four"]


def test_an_agent_that_can_resume_keeps_its_session(cluster, agent):
    agent.ask("one")
    shutil.copytree(agent.path.rename(cluster.root / "api-old"), agent.path)

    assert agent.ask("remember").text == "earlier: one;"
    assert agent.started == ["one", "remember"] and len(agent.saying("was replaced")) == 1
