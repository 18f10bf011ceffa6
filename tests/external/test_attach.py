"""A real agent, driven from `attach` with default settings, and found again in the history."""

import json

import pytest

from tests.external.stub_model import Say, Write
from tests.support.cluster import git, make_repository
from tests.support.terminal import Terminal

pytestmark = [pytest.mark.external, pytest.mark.timeout(240)]


def test_a_turn_is_approved_read_and_undone_at_the_terminal(cluster, model, claude):
    cluster.configure(send_rate="", activity="", dashboard="")
    cluster.lead()
    make_repository(cluster.root / "api")
    api = cluster.follow("api", "--agent", claude)
    model.on("add notes", Write("notes.txt", "milk\n"), Say("Noted."))

    with Terminal(cluster, "attach", "api") as terminal:
        for line, shown in (
            ("add notes", "[1] "),
            ("yes", "[answered]"),
            ("/diff", "diff --git"),
            ("/undo", "[1] Confirm"),
            ("1", "Undone: notes.txt."),
            ("/model", "Which model?"),
            ("cancel", "= Cancelled."),
            ("/history NOTES.TXT", "[1] Show 1"),
        ):
            terminal.enter(line)
            terminal.shows(shown)

    assert git(api.path, "status", "--porcelain") == ""
    [turn] = json.loads(cluster.ok("history", "api", "--json", "--since", "1h", "-s", "notes.txt"))["turns"]
    assert [approval["answer"] for approval in turn["approvals"]] == ["✅ Yes (from the terminal)"]
    assert "✅ Yes" in api.say_and_hear("/history", "1 turn").text
