"""A terminal runs the chat's own handlers, and is shown their replies and the topic's notices."""

import io

import pytest
from msgspec.structs import replace

from tests.leader.rig import CONTEXT
from topicbus_leader.bus.event_stream import read_page
from topicbus_leader.chat import slash_commands, terminal_input
from topicbus_leader.process.retention import prune_some
from topicbus_leader.store import outbox, records, terminal_feed
from topicbus_leader.turns import agent_posts
from topicbus_protocol.items import GitAction, GitProposal, Notice, TurnOutcome
from topicbus_protocol.messages import AgentPost, TerminalInput, Watch
from topicbus_shared.base.errors import Rejected
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import reports


class Attached:
    """A terminal, with no bus."""

    def __init__(self, workspace, number=1):
        self.rig, self.workspace, self.watch = workspace.rig, workspace, Watch(workspace.id, terminal=number)
        terminal_feed.mark_attached(self.rig.tx, workspace.id)
        self.read()

    def enter(self, text="", id=None, **fields):
        id = id or f"input-{self.rig.next_number()}"
        request = TerminalInput(id, self.workspace.id, self.watch.terminal, text, **fields)
        with (tx := self.rig.tx).attempt():
            return terminal_input.handle(tx, CONTEXT, request)

    def press(self, notice, label):
        return self.enter(button=next(each.data for each in notice.buttons if each.label == label)).text

    def read(self):
        """The new events and notices, in the order shown."""
        shown = []
        while True:
            page = read_page(self.rig.db, self.watch, self.workspace.id)
            earlier, self.watch = self.watch, replace(self.watch, after=page.cursor)
            self.watch = replace(self.watch, after_notice=page.notice_cursor)
            shown += [*page.events, *page.notices]
            if self.watch == earlier:
                return shown


@pytest.fixture
def api(rig):
    workspace = rig.workspace("api").connect()
    rig.send_all()
    return workspace


@pytest.fixture
def terminal(api):
    return Attached(api)


def report(api, item):
    reports.add(Tx(api.journal), item)
    api.report()


def send_file(api, data):
    post = AgentPost(f"file-{api.rig.next_number()}", api.id, "", "a.bin")
    agent_posts.post_file(api.rig.tx, post, io.BytesIO(data), len(data), lambda: None)


def blobs(rig):
    return [data for (data,) in rig.db.execute("SELECT data FROM blobs ORDER BY id")]


@pytest.mark.parametrize("name", slash_commands.COMMANDS)
def test_every_command_answers_the_terminal_or_shows_in_the_topic_before_its_result(rig, api, terminal, name):
    head = api.record.delivery_head
    try:
        result = terminal.enter(f"/{name}")
    except Rejected:
        assert rig.texts() == []
        return

    assert not result.prompt and set(outbox.lanes(rig.db)) <= {api.id}
    assert result.is_pending or terminal.read()
    in_topic, awaits_follower = rig.texts(), result.is_pending and api.record.delivery_head > head
    awaits_follower &= name != "status"  # Its follower's facts come back in a reply to the terminal alone.
    assert in_topic[:1] == [f"⌨️ From the terminal:\n/{name}"] * bool(in_topic or awaits_follower)


def test_a_reply_goes_only_to_the_terminal_that_asked(rig, api, terminal):
    other = Attached(api, 2)
    terminal.enter("/HELP")

    assert "/history · " in terminal.read()[0].text
    assert (other.read(), rig.texts()) == ([], [])


@pytest.mark.parametrize(
    ("typed", "prompt"),
    [("//stop now", "/stop now"), ("/compact", "/compact"), ("// note", "// note"), ("/stop@x", "/stop@x")],
)
def test_other_text_is_handed_back_as_a_prompt(terminal, typed, prompt):
    assert terminal.enter(typed).prompt == prompt


def test_a_command_that_is_sent_again_runs_once(rig, api, terminal):
    assert terminal.enter("/diff", id="same").is_pending
    terminal.enter("/diff", id="same")

    assert (api.record.delivery_head - api.record.delivery_acked, len(rig.texts())) == (1, 1)


def test_a_steering_message_is_a_prompt_from_the_terminal(rig, api, terminal):
    turn = records.turn(rig.db, terminal.enter("/steer use tabs").turn_id)

    assert (turn.text, turn.origin, rig.texts()) == ("use tabs", None, ["⌨️ From the terminal:\nuse tabs"])


@pytest.mark.parametrize("is_chat_first", [True, False])
def test_a_question_is_answered_once_in_either_place(api, chat, terminal, is_chat_first):
    report(api, GitProposal("Take it back?", GitAction("undo", confirmed=True)))
    [notice], [message], head = terminal.read(), chat.send_all(), api.record.delivery_head
    answers = [lambda: chat.tap(message, "Confirm"), lambda: terminal.press(notice, "Confirm")]

    first, second = (answer() for answer in (answers if is_chat_first else reversed(answers)))

    assert second == f"Already answered: {first}" and api.record.delivery_head == head + 1
    assert [(change.ref, change.verdict) for change in terminal.read()] == [(notice.ref, first)]
    assert not chat.send_all() and not message.buttons


def test_a_press_that_does_nothing_counts_as_refused(terminal):
    terminal.enter("/workspace")
    pin = next(button.data for button in terminal.read()[0].buttons if button.label == "Pin")

    presses = [terminal.enter(button=data) for data in (pin, pin, "desk:over", "unknown")]
    assert [press.is_refused for press in presses] == [False, True, True, True]


def test_a_menu_can_ask_for_words(rig, api, terminal):
    terminal.enter("/workspace")
    terminal.press(terminal.read()[0], "Title…")
    [question] = [notice for notice in terminal.read() if notice.reply_hint]
    terminal.enter("Billing", reply_to=question.ref)

    assert records.workspace(rig.db, api.id).title == "Billing"


def test_a_long_request_can_be_answered_on_its_card(api, terminal):
    api.say("go"), api.sync(), api.start_turn()
    api.ask_approval("r", detail="long\n" * 2000)
    api.report(), terminal.read(), terminal.enter("/workspace")

    assert terminal.press(terminal.read()[-1], "Allow") == "✅ Allow"


def test_notices_keep_their_place_among_events_and_repeat_none(api, terminal):
    api.say("go"), api.sync(), api.start_turn()
    report(api, Notice("half way"))
    api.ask_approval("r")
    api.end_turn(TurnOutcome.FAILED, detail="boom")
    api.report()

    *shown, retry = terminal.read()
    assert [getattr(each, "type", each.text) for each in shown] == [
        *("turn.requested", "turn.started", "half way", "request.opened", "turn.ended", "request.closed", "")
    ]
    assert (retry.text, terminal.press(retry, "Retry")) == ("", "🔁 Queued to run again.")


def test_a_program_s_watch_gets_no_notices(rig, api, terminal):
    cursor = read_page(rig.db, Watch(api.id), api.id).cursor
    report(api, Notice("half way"))

    page = read_page(rig.db, Watch(api.id, after=cursor), api.id)
    assert (page.events, page.notices, len(terminal.read())) == ([], [], 1)


def test_nothing_is_kept_for_a_workspace_with_no_terminal(rig, api, chat):
    send_file(api, b"one")
    chat.send_all()

    assert (terminal_feed.last_id(rig.db), blobs(rig)) == (0, [])


def test_files_outlive_their_send_up_to_a_size_and_an_age(rig, api, chat, terminal, monkeypatch):
    monkeypatch.setattr(terminal_feed, "MAX_FILE_BYTES", 7)
    for data in (b"one", b"two", b"six"):
        send_file(api, data)
        chat.send_all()
    assert blobs(rig) == [b"two", b"six"]
    assert [bool(notice.file_id) for notice in terminal.read()] == [False, True, True]

    send_file(api, b"unsent")
    prune_some(rig.tx, rig.tx.now + terminal_feed.KEPT_S + 1, 365)
    assert blobs(rig) == [b"unsent"] and not terminal_feed.is_attached(rig.db, api.id)
    chat.send_all()
    assert blobs(rig) == []


def test_a_terminal_that_fell_too_far_behind_is_told(api, terminal, monkeypatch):
    monkeypatch.setattr(terminal_feed, "MAX_ROWS", 2)
    report(api, Notice("seen")), terminal.read()
    for number in range(4):
        report(api, Notice(f"note {number}"))

    warning, *kept = (notice.text for notice in terminal.read())
    assert "may have missed" in warning and kept == ["note 2", "note 3"]
