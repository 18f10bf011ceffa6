"""What a line typed in `attach` answers, and where the files that it is shown are saved."""

import pytest

from topicbus.attach import saved_files
from topicbus.attach.questions import EnterAgain, OpenQuestions
from topicbus_leader import api
from topicbus_protocol.messages import Event, NoticeButton, TerminalNotice
from topicbus_shared.config.home import Home

APPROVAL = Event("request.opened", "api", text="Run it?", request_id="r", options=("Allow", "Reject"))
OFFER = TerminalNotice("Which model?", (NoticeButton("✓ Small", "s"), NoticeButton("Large", "l")))


@pytest.fixture
def questions():
    questions = OpenQuestions()
    questions.command_typed()
    questions.open_offer(OFFER, 0)
    return questions


def test_a_number_or_a_label_chooses_until_a_prompt_is_typed(questions):
    assert questions.read("2", 1) == (OFFER, 1) and questions.read("small", 1) == (OFFER, 0)
    assert "Choose 1 to 2" in questions.read("3", 1).reason
    assert questions.read("fix it", 1) is None and questions.read("1", 1) is None


@pytest.mark.parametrize("change", [OpenQuestions.close_offer, OpenQuestions.agent_answered])
def test_a_number_for_choices_that_have_just_gone_is_not_sent_as_a_prompt(questions, change):
    change(questions, 5)

    assert "Enter it again to send it as a prompt" in questions.read("1", 6).reason
    assert questions.read("1", 7) is None


def test_a_number_for_a_choice_does_not_approve_a_request_that_has_just_come(questions):
    questions.open_approval(APPROVAL, 5)

    assert "Enter it again to answer “Run it?”" in questions.read("1", 6).reason
    assert questions.read("1", 7) == (APPROVAL, 0)


def test_choices_that_come_unasked_do_not_take_an_approval_s_number():
    questions = OpenQuestions()
    questions.open_approval(APPROVAL, 0)
    questions.open_offer(OFFER, 5)

    assert isinstance(questions.read("1", 6), EnterAgain)
    assert questions.read("", 7) is None and questions.read("1", 8) == (APPROVAL, 0)


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "config.toml", tmp_path)


def save(home, name):
    return saved_files.save_and_describe(home, TerminalNotice(file_name=name, file_size=4, file_id=1))


def test_a_file_s_name_is_no_path_and_only_the_latest_files_are_kept(home, monkeypatch):
    monkeypatch.setattr(
        api, "copy_notice_file", lambda home, notice, file: file.write(b"data"), raising=False
    )
    for name in ("../../config.toml", "/etc/x", "..", "a.txt", "a.txt"):
        save(home, name)
    assert sorted(path.name for path in home.state.glob("attach/*/*")) == [
        *("a.txt", "a.txt", "config.toml", "file", "x")
    ]

    monkeypatch.setattr(saved_files, "MAX_FILES", 2)
    save(home, "b.txt")
    assert len(list(home.state.glob("attach/*"))) == 2


def test_a_file_that_is_gone_is_named_with_the_cause(home):
    assert save(home, "a.txt") == "📎 a.txt (4 B) was not saved: the leader no longer has it."
    assert list(home.state.glob("attach/*")) == []
