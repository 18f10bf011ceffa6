"""Real agents edit, commit, talk back and resume in the sandbox, and leave no settings behind."""

import subprocess

import pytest

from tests.external.stub_model import Run, Say, Write
from tests.external.test_stop import NOTICE, NOTIFY
from tests.support.cluster import wait_for
from tests.support.sandbox import need_sandbox

pytestmark = [pytest.mark.external, pytest.mark.timeout(240)]

REST = "Allow the rest of this turn"
COMMIT = "git add -A && git commit -qm Greet; cat ~/.ssh/key > stolen; echo {} > .claude/settings.json; true"


def git(directory, *arguments):
    return subprocess.run(
        ["git", *arguments], cwd=directory, capture_output=True, text=True, check=True
    ).stdout


@pytest.mark.parametrize("real_agent", ["claude", "codex"], indirect=True)
def test_it_edits_commits_and_resumes(cluster, leader, model, real_agent):
    need_sandbox()
    (cluster.root / ".ssh").mkdir()
    (cluster.root / ".ssh/key").write_text("secret")
    (cluster.root / ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.com\n")
    api = cluster.workspace("api", "--agent", real_agent, "--sandbox")
    git(api.path, "init", "-q")
    write = Write(str(api.path / "hello.txt"), "hello\n")
    model.on("add a greeting", write, Run(COMMIT), *NOTIFY[real_agent], Say("Committed."))
    model.on("what did I ask", lambda request: Say(f"Recalled: {'add a greeting' in str(request.prompts)}"))

    api.start().say("add a greeting")
    [request] = wait_for(lambda: [each for each in api.messages if REST in each.buttons], timeout_s=120)
    cluster.tap(request, REST)
    [answer] = wait_for(lambda: api.saying("Committed."), timeout_s=120, found=lambda: str(api.messages))
    assert "without asking" in answer.text and api.saying(f"📣 {NOTICE['text']}")
    api.process.stop()

    assert git(api.path, "log", "--format=%an %s", "--name-only").split() == ["Ada", "Greet", "hello.txt"]
    assert (api.path / "stolen").read_text() == ""
    assert {path.name for path in api.path.iterdir()} == {".git", "hello.txt", "stolen"}
    api.start().say("what did I ask")
    api.hears("Recalled: True")
