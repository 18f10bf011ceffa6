"""Claude races Codex."""

import pytest

from tests.external.stub_model import Say, Write
from tests.support.cluster import make_repository, wait_for
from tests.support.racing import card_with, entrant_of

pytestmark = [pytest.mark.external, pytest.mark.timeout(240)]


def test_claude_races_codex_and_one_result_is_kept(cluster, leader, model, claude, codex):
    make_repository(cluster.root / "api")
    model.on("write the notes", Write("notes.txt", "raced\n"), Say("They are written."))
    cluster.configure(roots=cluster.root)
    api = cluster.follow("api", "--agent", claude, "--allow-branch")

    api.say("/race claude codex: write the notes")

    for agent in (claude, codex):
        entrant = entrant_of(cluster, agent)
        [request] = wait_for(lambda entrant=entrant: [each for each in entrant.messages if each.buttons])
        cluster.tap(request, request.buttons[0])
    api.hears("The race has finished")
    card = card_with(api, "claude · done\n1 file, +1 −0", "codex · done\n1 file, +1 −0", "tokens")
    cluster.tap(card, "Keep codex")
    api.hears("Kept codex")
    assert (api.path / "notes.txt").read_text() == "raced\n"
