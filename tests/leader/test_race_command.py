"""/race as people type it, and its refusals."""

import pytest
from msgspec.structs import replace

from tests.leader import rig as rig_module
from tests.leader.race_rig import RaceRig
from tests.leader.rig import CONTEXT, OWNER, SETTINGS
from topicbus_leader.chat import multipart, terminal_input
from topicbus_leader.model.address import Place
from topicbus_leader.model.race import MAX_OPEN
from topicbus_leader.store import followers, races
from topicbus_protocol import capabilities
from topicbus_protocol.items import RaceBegun
from topicbus_protocol.messages import TerminalInput


@pytest.fixture
def race():
    return RaceRig()


def asked(race):
    [begin] = race.errands()
    return begin.agents, races.prompt_of(race.db, begin.race_id).text


@pytest.mark.parametrize(
    "typed",
    [
        "/race claude codex: fix it",
        "/race claude, codex:fix it",
        "/Race Claude vs. Codex : fix it",
        "/race claude and codex:\n\nfix it",
        "/race\nclaude/codex：fix it",
        "/race claude + codex\n: fix it",
    ],
)
def test_each_way_of_naming_the_agents_means_the_same(race, typed):
    assert race.say(typed) == []

    assert asked(race) == (("claude", "codex"), "fix it")


def test_the_prompt_keeps_its_colons_its_formatting_and_its_quote(race):
    typed = "/race pi pi pi: run f: see http://x"
    code = [{"type": "code", "offset": typed.index("f:"), "length": 1}]

    race.rig.say(typed, race.api.thread_id, entities=code, reply_to_message={"message_id": 1, "text": "Oops"})

    assert asked(race) == (("pi", "pi.2", "pi.3"), "> Oops\n\nrun `f`: see http://x")


def test_a_photo_with_the_command_as_its_caption_reaches_each_agent(race):
    photo = [{"file_id": "p", "file_unique_id": "p", "width": 9, "height": 9}]
    race.rig.say(None, race.api.thread_id, caption="/race claude codex: like this", photo=photo)
    entrants = [each.connect() for each in race.make_worktrees()]
    race.advance()

    for entrant in entrants:
        entrant.deliver()
        [(body,)] = entrant.rig.db.execute("SELECT body FROM turns WHERE workspace_id = ?", (entrant.id,))
        assert '"like this"' in body and '"role":"photo"' in body


@pytest.mark.parametrize("agents", ["claude codex", "claude"])
def test_a_split_paste_is_one_prompt_even_if_it_is_refused(race, agents):
    first = f"/race {agents}: ".ljust(4096, "a")
    for part in (first, "b" * 4096, "/stop the end"):
        race.rig.say(part, race.api.thread_id)
    if agents == "claude":
        [refusal] = race.chat.send_all()
        race.say("claude codex", reply_to=refusal)

    assert asked(race)[1] == first.partition(": ")[2] + "b" * 4096 + "/stop the end"
    assert race.api.run_all() == []


def test_a_long_prompt_with_no_further_part_starts_after_the_wait(race):
    race.say("/race claude codex: " + "a" * 3900)
    assert race.errands() == []

    multipart.finish(race.rig.tx, Place(OWNER, race.api.thread_id), OWNER)

    assert asked(race)[1] == "a" * 3900


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("/race claude: fix it", "you named 1"),
        ("/race : fix it", "you named none"),
        ("/race pi pi pi pi pi: fix it", "you named 5"),
        ("/race claude <b>: fix it", "“<b>” is no agent's name"),
        ("/race fix it", "Put a colon"),
    ],
)
def test_a_reply_with_the_right_names_races_the_refused_prompt(race, typed, cause):
    [refusal] = race.say(typed)
    assert cause in refusal.text and list(refusal.buttons) == ["Cancel"]
    [again] = race.say("only-one", reply_to=refusal)

    race.say("Claude vs gemini", reply_to=again)

    assert asked(race) == (("claude", "gemini"), "fix it") and race.api.run_all() == []


def test_with_no_colon_one_tap_races_the_agents_that_were_meant(race):
    [refusal] = race.say("/race claude vs codex fix the bug at this place: http://x")
    button = refusal.buttons["Race claude and codex"]

    race.rig.tap(button)

    assert "Already answered" in race.rig.tap(button)
    assert asked(race) == (("claude", "codex"), "fix the bug at this place: http://x")


@pytest.mark.parametrize("typed", ["/race", "/race claude codex:", "/race claude codex"])
def test_with_no_prompt_it_says_how(race, typed):
    [usage] = race.say(typed)

    assert "/race claude codex: TEXT" in usage.text and race.errands() == []


def test_a_terminal_starts_a_race_once(race):
    typed = TerminalInput("request", "api", 5, text="/race claude codex: fix it")

    for _ in range(2):  # It is sent again after a failover.
        terminal_input.handle(race.rig.tx, CONTEXT, typed)

    assert asked(race) == (("claude", "codex"), "fix it") and "From the terminal" in race.rig.texts()[0]


def test_outside_a_workspace_it_says_where(race):
    assert "Send /race to the workspace" in race.chat.say("/race claude codex: fix it")[0].text


def test_the_follower_s_refusal_keeps_the_prompt_and_leaves_no_race(race):
    race.say("/race claude cdex: fix it")
    [card] = race.wait(3)

    [refusal] = race.report(RaceBegun(race.errands()[0].race_id, failure="No agent is named cdex."))

    assert card.text == "🏁 No race began." and races.every(race.db) == []
    assert "No agent is named cdex." in refusal.text and refusal.marked("blockquote") == ["fix it"]
    race.say("claude codex", reply_to=refusal)
    assert asked(race) == (("claude", "codex"), "fix it")


def test_an_offline_workspace_is_tried_again_by_a_tap(race):
    race.api.say_goodbye()
    [refusal] = race.say("/race claude codex: fix it")
    assert "api is offline" in race.chat.tap(refusal, "Race claude and codex")

    race.api.connect()
    race.chat.tap(refusal, "Race claude and codex")

    assert asked(race)[1] == "fix it"


def test_an_older_follower_is_sent_no_errand(race):
    process = race.api.record.process
    older = replace(process, capabilities=process.capabilities - {capabilities.RACES})
    followers.record_process(race.rig.tx, race.api.id, older)

    assert "Upgrade it" in race.say("/race claude codex: fix it")[0].text and race.errands() == []


def test_slots_that_another_race_is_about_to_take_are_not_free(race, monkeypatch):
    monkeypatch.setattr(rig_module, "CONTEXT", replace(CONTEXT, settings=replace(SETTINGS, max_slots=4)))
    assert race.say("/race claude codex: one") == []

    [refusal] = race.say("/race claude codex: two")

    assert "there is 1 free slot" in refusal.text and len(race.errands()) == 1


def test_open_races_have_a_limit(race):
    for number in range(MAX_OPEN):
        assert race.say(f"/race claude codex: {number}") == []

    assert f"{MAX_OPEN} races are open already, in api" in race.say("/race claude codex: more")[0].text
