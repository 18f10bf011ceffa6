"""Searching a transcript, and /history."""

import pytest

from topicbus_leader.chat import history_view
from topicbus_leader.model.search import Search
from topicbus_leader.views import transcript
from topicbus_shared.base.errors import Rejected

HOUR = 3600


@pytest.fixture
def api(rig):
    return rig.workspace("api").connect()


def turn(api, prompt, answer="done", **asked):
    api.say(prompt), api.sync(), api.start_turn()
    if asked:
        api.ask_approval(f"r{api.rig.next_number()}", **asked)
        api.report()
        api.rig.tap(*api.rig.open_buttons("choose").values())
    api.end_turn(text=answer)
    api.report()


def prompts(message):
    return [line.removeprefix("💬 ") for line in message.text.splitlines() if line.startswith("💬")]


@pytest.mark.parametrize(
    ("words", "text", "is_found"),
    [
        ("BUG login", "the Login bug", True),
        ("bug logout", "the Login bug", False),
        ("“login bug”", "the Login\nbug", True),
        ('"bug login"', "the Login bug", False),
        ("strasse", "STRAẞE", True),
        ("ОШИБКА", "ошибка", True),
        ("ΟΔΟΣ", "οδος", True),
        ("istanbul ışık", "İSTANBUL IŞIK", True),
        ("cafe\u0301", "CAFÉ", True),
        ("ログ", "エラーﾛｸﾞを", True),
        ("don’t —force", "don't use --force", True),
        ('print("x")', 'print("x")', True),
        ("100%", "1000", False),
        ("a_b", "a-b", False),
        (".* [", "anything", False),
    ],
)
def test_a_search_is_plain_text_in_any_case_and_script(words, text, is_found):
    assert Search(words).matches([text]) is is_found


def test_a_hit_is_placed_though_folding_changes_the_length():
    assert Search("needle").find("ß" * 500 + "Needle") == 500
    with pytest.raises(Rejected, match="200 characters"):
        Search("x" * 201)


def test_a_transcript_is_filtered_by_words_and_by_when_a_turn_ended(rig, api):
    rig.now = 100 * HOUR
    turn(api, "one", title="Run it?", detail="rm -r build")
    api.say("long"), api.sync(), api.start_turn(), api.report()
    rig.now += 5 * HOUR
    api.end_turn(text="Built"), api.report(), api.say("waits to build")

    def found(**options):
        return [exchange.prompt for exchange in transcript.exchanges(rig.db, api.id, **options)]

    assert found(since=101 * HOUR) == ["long", "waits to build"]
    assert found(since=200 * HOUR) == ["waits to build"]
    assert (found(words="build"), found(words="allow ONE")) == (["one", "waits to build"], ["one"])
    [asked] = next(transcript.exchanges(rig.db, api.id)).approvals
    assert (asked.detail, asked.state, asked.answer) == ("rm -r build", "answered", "✅ Allow")


def test_an_approval_that_its_turn_outlived_has_no_answer(rig, api):
    api.say("go"), api.sync(), api.start_turn(), api.ask_approval("r"), api.end_turn(), api.report()

    [asked] = next(transcript.exchanges(rig.db, api.id)).approvals
    assert (asked.state, asked.answer) == ("expired", "")


def test_the_last_turns_are_short_and_lead_to_earlier_and_whole_ones(api, chat):
    assert chat.say("/history", api.thread_id)[0].text == "api: no turn so far."
    for number in range(7):
        turn(api, f"job {number}", f"**Result** {number}. " + "More words. " * 100)

    [last] = chat.say("/history", api.thread_id)
    assert prompts(last) == [f"job {number}" for number in range(2, 7)] and len(last.text) < 900
    [earlier] = chat.open(last, "Earlier")
    assert prompts(earlier) == ["job 0", "job 1"] and list(earlier.buttons) == ["Show 1", "Show 2"]
    [whole] = chat.open(earlier, "Show 2")
    assert whole.text.count("More words.") == 100 and "Result" in whole.marked("bold")
    assert whole.thread_id == api.thread_id
    assert prompts(chat.say("/history API 1")[0]) == ["job 6"]


@pytest.mark.parametrize("answer", ["word " * 10_000, "![" * 2000], ids=["long", "slow"])
def test_an_answer_that_is_long_or_slow_to_lay_out_comes_as_a_file(api, chat, answer):
    turn(api, "job", answer)

    [listed] = chat.say("/history", api.thread_id)
    assert chat.open(listed, "Show 1")[-1].sent.upload.name == "answer.md"


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("2h", ["new login"]),
        ("login", ["old login 404 3.12 2h", "new login"]),
        ("login since 2 hours ago", ["new login"]),
        ("—since 2h login", ["new login"]),
        ("404", ["old login 404 3.12 2h"]),
        ("login 3.12", ["old login 404 3.12 2h"]),
        ("“2h”", ["old login 404 3.12 2h"]),
    ],
)
def test_the_argument_is_words_or_a_time_or_both(rig, api, chat, argument, expected):
    rig.now = 1000 * HOUR
    turn(api, "old login 404 3.12 2h")
    rig.now += 5 * HOUR
    turn(api, "new login")

    assert prompts(chat.say(f"/history {argument}", api.thread_id)[0]) == expected


def test_a_list_shows_the_words_around_a_hit(api, chat):
    turn(api, "job", "hay " * 500 + "needle", title="Run it?", detail="echo hay; " * 50 + "rm -r build")

    assert "hay needle" in chat.say("/history NEEDLE", api.thread_id)[0].text
    assert "rm -r build → ✅ Allow" in chat.say("/history build", api.thread_id)[0].text


def test_a_search_that_runs_out_of_time_says_so_and_can_go_on(api, chat, monkeypatch):
    turn(api, "needle"), turn(api, "hay"), turn(api, "hay")
    monkeypatch.setattr(history_view, "SEARCH_S", -1)
    monkeypatch.setattr(transcript, "_MIN_PAGE_CHARS", 0)

    [page] = chat.say("/history needle", api.thread_id)
    for _ in range(2):
        assert "so far" in page.text and "Searched only back to" in page.text
        [page] = chat.open(page, "Search further back")
    assert prompts(page) == ["needle"] and "Searched only" not in page.text
