"""The leader's part in /run and checks: the command as phones send it, /stop, and the dashboard."""

import pytest

from tests.leader.chat import Chat
from tests.leader.rig import Rig
from topicbus_leader.store import bindings, last_checks, records
from topicbus_protocol.items import (
    CHECK_AFTER_MERGE,
    BranchMerged,
    Card,
    CardButton,
    CheckEnded,
    CommandRunning,
    GitAction,
    StopCommand,
)
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import git_actions, reports


@pytest.fixture
def api():
    api = Rig().workspace("api").connect()
    api.rig.send_all()
    api.chat = Chat(api.rig)
    return api


def report(api, item):
    reports.add(Tx(api.journal), item)
    api.report()


def delivered(api):
    api.deliver()
    due = git_actions.next_due(api.journal)
    return due and due[1]


@pytest.mark.parametrize(
    ("sent", "formatted", "meant"),
    [
        ("git commit -m “it’s done — at last”", {}, 'git commit -m "it\'s done — at last"'),
        ("grep ‘a b’ f", {}, "grep 'a b' f"),
        ("grep „a b“ «c d»", {}, 'grep "a b" "c d"'),
        ("ls\u00a0—all –color", {}, "ls --all --color"),
        ("git checkout — a", {}, "git checkout -- a"),
        ("sh -c “ls —all”", {}, 'sh -c "ls --all"'),
        ("go test ./…", {}, "go test ./..."),
        ("cat «END » log\nhi\nEND", {}, "cat <<END >> log\nhi\nEND"),
        ("grep '“' f", {}, "grep '“' f"),
        ("echo “—”", {"code": "echo “—”"}, "echo “—”"),
        ("\ncd x\nls", {"pre": "cd x\nls"}, "cd x\nls"),
        ("`ls -l`", {}, "ls -l"),
        ("```sh\ncd x\nls\n```", {}, "cd x\nls"),
        ("echo date", {"code": "date"}, "echo `date`"),
        ("cat init.py", {"italic": "init"}, "cat __init__.py"),
        ("x  y  z", {"spoiler": " y "}, "x || y || z"),
        ("ls -l", {"bold": "ls -l"}, "ls -l"),
    ],
)
def test_a_command_is_read_as_it_was_typed(api, sent, formatted, meant):
    text = f"/run {sent}"
    entities = [
        {"type": kind, "offset": text.index(words), "length": len(words)} for kind, words in formatted.items()
    ]
    api.rig.say(text, api.thread_id, entities=entities)

    assert delivered(api).argument == meant


def test_a_command_has_its_message_s_time_or_its_tap_s(api):
    api.rig.say("/run ls", api.thread_id, date=1000)
    assert delivered(api).sent_at == 1000
    git_actions.finish(Tx(api.journal), git_actions.next_due(api.journal)[0], None)

    report(api, Card("Late", buttons=(CardButton("Run", GitAction("run", "ls")),)))
    api.chat.tap(api.chat.send_all()[-1], "Run")
    assert delivered(api).sent_at > 1000


@pytest.mark.parametrize("command", ["/run", "/ship"])
def test_no_part_of_a_split_command_runs_or_reaches_the_agent(api, command):
    [reply] = api.chat.say(f"{command} echo ".ljust(4096, "x"), api.thread_id)
    assert not api.chat.say("/run the rest", api.thread_id)
    api.say("hello")

    assert "Nothing was done" in reply.text and not delivered(api)
    assert api.run_all() == ["hello"]


def test_a_merge_outdates_the_parent_s_check_and_asks_for_another(api):
    report(api, CheckEnded(False, "failed in 2 s"))
    tree, path = api.rig.workspace("tree").connect(), records.workspace(api.rig.db, api.id).path
    report(tree, BranchMerged(path, "idea", "other", "1 commit", is_checked_out=False))
    assert last_checks.is_failing(api.rig.db, api.id) and not delivered(api)

    report(tree, BranchMerged(path, "idea", "main", "1 commit", is_checked_out=True))
    assert not last_checks.is_failing(api.rig.db, api.id) and delivered(api) == CHECK_AFTER_MERGE


def test_a_stop_names_the_turn_that_may_have_replaced_the_command(api):
    report(api, CommandRunning("the check"))
    api.say("hello")
    api.say("/stop")

    [stop] = api.deliver()
    assert stop == StopCommand(api.start_turn().id)


def test_a_failed_check_is_on_the_dashboard_while_it_holds(api):
    def is_shown():
        return "check failed" in api.chat.say("/status")[0].text

    report(api, CheckEnded(False, "failed in 2 s"))
    report(api, CheckEnded(False, "was stopped", "abandoned"))
    assert is_shown() and last_checks.get(api.rig.db, api.id).summary == "failed in 2 s"
    report(api, CheckEnded(False, "failed in 2 s", "outdated"))
    assert not is_shown()
    report(api, CheckEnded(True, "passed in 2 s"))
    assert not is_shown()

    bindings.remove(api.rig.tx, api.id)
    assert last_checks.get(api.rig.db, api.id) is None
