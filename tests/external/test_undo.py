"""/diff N and /undo N on what a real agent did, with default settings."""

import pytest

from tests.external.stub_model import Run, Say, Write
from tests.external.test_presets import ALLOW_ONCE
from tests.support.cluster import git, make_repository, wait_for

pytestmark = [pytest.mark.external, pytest.mark.timeout(240)]


@pytest.mark.parametrize("real_agent", ["claude"], indirect=True)
def test_two_turns_with_a_commit_are_undone_through_a_kill_and_put_back(cluster, model, real_agent):
    cluster.configure(send_rate="", activity="", dashboard="")
    cluster.lead()
    make_repository(cluster.root / "api", **{".gitignore": ".env\n", ".env": "KEY=1\n"})
    api = cluster.workspace("api", "--agent", real_agent).start(TOPICBUS_CRASH_AT="undo.replace:after")
    commit = "echo two > a; rm .env; git -c user.name=t -c user.email=t@example.com commit -qam two"
    model.on("add notes", Write("notes.txt", "notes\n"), Say("Noted."))
    model.on("now commit", Run(commit), Say("Committed."))
    model.on("what now?", lambda request: Say(f"Told: {'ran /undo on 2 turns' in str(request.prompts)}"))
    for prompt, answer in (("add notes", "Noted."), ("now commit", "Committed.")):
        asked = api.say(prompt)
        [request] = wait_for(
            lambda since=asked.message_id: [
                m for m in api.messages if m.message_id > since and ALLOW_ONCE[real_agent] in m.buttons
            ]
        )
        cluster.user.tap(request, ALLOW_ONCE[real_agent])
        wait_for(lambda answer=answer: [m for m in api.saying(answer) if "1 file changed" in m.text])
    api.hears("Deleted, with no checkpoint: .env")

    assert "2 files changed, +2 −1: a, notes.txt" in api.say_and_hear("/diff 2", "2 turns").text
    question = api.say_and_hear("/undo 2", "Take back 2 turns")
    assert "HEAD moved" in question.text and ".env" in question.text
    api.confirm(question, "died during the undo")
    undone = api.start().hears("Undone: a, notes.txt.")
    assert git(api.path, "status", "--porcelain") == " M a\n"
    api.say_and_hear("what now?", "Told: True")

    cluster.user.tap(undone, "Take the undo back")
    api.hears("The undo is taken back")
    assert git(api.path, "status", "--porcelain") == "?? notes.txt\n"
