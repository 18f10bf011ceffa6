"""/open and assignments, in one process: the leader's rules against a real machine's consent."""

import os
import sys
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tests.leader.rig import CHAT, CONTEXT, OWNER, SETTINGS, UNVERIFIABLE, RigWorkspace
from topicbus.supervisor import consent
from topicbus.supervisor.repositories import find_repositories
from topicbus_leader.bus import follower_connections
from topicbus_leader.chat import open_menu
from topicbus_leader.store import assignments, bindings, followers, openings, outbox, supervisors
from topicbus_leader.telegram.reconciler import Reconciler
from topicbus_leader.topics import evidence, reconciler_plan
from topicbus_leader.views.activity import summarize_all
from topicbus_leader.workspaces import admission, assigned, disconnect, opening, recovery
from topicbus_leader.workspaces.declare_gone import declare_gone
from topicbus_protocol import capabilities
from topicbus_protocol.messages import Assignment, Inventory, Locate, Register, StartFailed, Supervise
from topicbus_shared.base.errors import Rejected
from topicbus_shared.config.home import Home
from topicbus_shared.config.roots import real_roots
from topicbus_shared.config.settings import load_settings
from topicbus_shared.journal import deliveries


class Machine:
    """Plays the supervisor of the leader's machine."""

    def __init__(self, rig, folder):
        self.rig, self.root = rig, folder / "code"
        self.home = Home(folder / "config.toml", folder / "state")
        self.root.mkdir()
        self.configure()
        supervisors.go_online(rig.tx, "", Supervise("build", 1))

    def configure(self, agents=("one", "two"), text='roots = ["code"]'):
        tables = "".join(f'[agents.{agent}]\ncommand = ["{sys.executable}"]\n' for agent in agents)
        self.home.config_file.write_text(f"{text}\n{tables}")
        self.settings = load_settings(self.home, {})

    def add(self, *names):
        """Adds repositories, each used later than the one before."""
        for number, name in enumerate(names):
            (self.root / name / ".git").mkdir(parents=True)
            (self.root / name / ".git/HEAD").touch()
            os.utime(self.root / name / ".git/HEAD", (number, number))

    def answer(self):
        """Answers every opening. Returns the bot's new messages."""
        while waiting := openings.unassigned(self.rig.db):
            record = waiting[0]
            if isinstance(record.request, openings.RepositorySearch):
                roots, agents = real_roots(self.settings), self.settings.agent_names
                inventory = Inventory("id", roots, tuple(agents), *find_repositories(roots))
                open_menu.answer_search(self.rig.tx, record, {"": inventory})
            else:
                located = consent.locate(self.home, self.settings, Locate("id", record.request.directory))
                opening.apply_located(self.rig.tx, SETTINGS, record.id, located)
        return self.rig.send_all()

    def say(self, text, **fields):
        self.rig.send_all()
        entities = [{"type": "bot_command", "offset": 0, "length": 5}] * text.startswith("/open")
        self.rig.say(text, entities=entities, **fields)
        return self.answer()

    def tap(self, message, label):
        data = next(button.data for button in message.buttons if button.label == label)
        tapped = {"message_id": 1, "chat": CHAT, "date": 1}
        query = {"id": str(self.rig.next_number()), "from": {"id": OWNER}, "data": data, "message": tapped}
        return self.rig.route(callback_query=query)

    @property
    def assigned(self):
        return {each.name: (each.agent, each.state) for each in assignments.for_supervisor(self.rig.db, "")}

    def start(self, name, directory=None, agent="one", *, is_assigned=True, pid=1):
        """Registers a follower."""
        path = str(self.root / (directory or name))
        workspace = RigWorkspace(self.rig, name, 100 + self.rig.next_number())
        workspace.id = assignments.id_of("", path, name)
        birth, position = replace(UNVERIFIABLE, pid=pid), deliveries.position(workspace.journal)
        request = Register("", capabilities.SUPPORTED, path, name, path, birth, position, agent=agent)
        request = replace(request, is_assigned=is_assigned, is_supervised=is_assigned)
        admission.admit(self.rig.tx, SETTINGS, workspace.id, request, "")
        bindings.attach_topic(self.rig.tx, workspace.id, workspace.thread_id)
        follower_connections.register(self.rig.tx, workspace.id, request)
        return workspace

    def open(self, name):
        self.add(name)
        self.say(f"/open {name} one")
        workspace = self.start(name)
        self.rig.send_all()
        return workspace

    def fail(self, name, cause):
        assigned.record_failure(self.rig.tx, "", StartFailed(str(self.root / name), name, cause))
        return self.rig.texts()


@pytest.fixture
def machine(rig, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "/nonexistent")  # So that no preset is installed.
    monkeypatch.setenv("HOME", str(tmp_path))
    return Machine(rig, tmp_path.resolve())


def labels(message):
    return [button.label for button in message.buttons]


def sleep(workspace):
    return assigned.try_to_sleep(workspace.rig.tx, workspace.id, workspace.record.delivery_head)


def test_the_list_has_the_latest_first_in_pages(rig, machine):
    machine.add(
        *(f"r{number}" for number in range(10)), "node_modules/x", ".cache/y", "r1.worktrees/z", "r2/in"
    )
    [listed] = machine.say("/open")
    assert labels(listed) == [*(f"r{number}" for number in range(9, 1, -1)), "More ›", "Cancel"]

    machine.tap(listed, "More ›")
    edit = outbox.first_row(rig.db, f"{OWNER}:").outgoing
    assert [button.label for button in edit.keep] == ["r1", "r0", "‹ Back", "Cancel"]
    assert "Page 2 of 2" in edit.text.text

    machine.tap(replace(listed, buttons=edit.keep), "r0")
    assert machine.tap(listed, "r9").startswith("Already answered")
    [question] = machine.answer()
    machine.tap(question, "two")
    assert machine.answer() == [] and machine.assigned == {"r0": ("two", "awake")}


@pytest.mark.parametrize(
    ("words", "listed"),
    [
        ("SHO", ["shop-web", "shop"]),
        ("web sh", ["shop-web"]),
        ("api", ["work/api", "home/api"]),
        ("home", ["api"]),
    ],
)
def test_part_of_a_name_lists_what_matches(machine, words, listed):
    machine.add("shop", "shop-web", "home/api", "work/api")
    [message] = machine.say(f"/open {words}")
    assert labels(message) == [*listed, "Cancel"] and not machine.assigned


def test_a_reply_to_the_list_searches_it(machine):
    machine.add("shop", "docs")
    [listed] = machine.say("/open")
    keyboard = {"inline_keyboard": [[{"callback_data": listed.buttons[0].data}]]}
    replied = {"message_id": 9, "chat": CHAT, "date": 1, "reply_markup": keyboard}
    [found] = machine.say("sh", reply_to_message=replied)
    assert labels(found) == ["shop", "Cancel"]


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("shop two", "shop"),
        ("Shop Two", "shop"),
        ("hop-w two", "shop-web"),
        ("my app two", "my app"),
        ("“my app” two", "my app"),
        ("work/api/ two", "api"),
        ("~/code/shop two", "shop"),
        ("shop/plain two", "plain"),
        ("cafe\u0301 two", "café"),
    ],
)
def test_a_name_and_an_agent_open_in_one_step(rig, machine, words, name):
    machine.add("shop", "shop-web", "my app", "home/api", "work/api", "café")
    (machine.root / "shop/plain").mkdir()
    assert machine.say(f"/open {words}") == []
    assert machine.assigned == {name: ("two", "awake")}


def test_it_is_called_open_only_once_its_follower_has_registered(rig, machine):
    machine.add("api")
    machine.configure(agents=["one"])
    assert machine.say("/open api") == []
    machine.start("api")
    assert rig.texts()[-1] == "✅ api is open, with one. Write in its topic."


@pytest.mark.parametrize("written", ["/etc", "..", "api/../..", "../code-private", "link", "~", "../nowhere"])
def test_the_machine_refuses_what_is_outside_its_roots(machine, written):
    machine.add("api")
    (machine.root.parent / "code-private/.git").mkdir(parents=True)
    (machine.root / "link").symlink_to(machine.root.parent / "code-private")
    [refusal] = machine.say(f"/open {written} one")
    assert "is outside roots" in refusal.text.text and not machine.assigned


def test_the_machine_checks_an_assignment_whatever_the_leader_says(machine):
    machine.add("api")
    (machine.root / "link").symlink_to(machine.root.parent)
    for path, agent, cause in [
        (machine.root.parent, "one", "outside"),
        (machine.root.parent, "", "outside"),
        (machine.root / "api/../..", "one", "is gone"),
        (machine.root / "link", "one", "link"),
        (machine.root / "api", "sh -c x", "no agent named"),
    ]:
        with pytest.raises(Rejected, match=cause):
            consent.child_for(machine.home, machine.settings, Assignment(str(path), "api", agent, "awake"))


@pytest.mark.parametrize(
    ("config", "words", "said"),
    [
        ({"text": ""}, "", "roots is not set"),
        ({"agents": ()}, "api", "No agent is installed"),
        ({}, "api clade", "No agent named clade is installed. There are: one, two."),
        ({}, "nothing", "No repository or directory matches “nothing”"),
    ],
)
def test_a_refusal_names_its_cause(machine, config, words, said):
    machine.add("api")
    machine.configure(**config)
    [refusal] = machine.say(f"/open {words}")
    assert said in refusal.text.text


def test_a_projects_agent_needs_no_asking(machine):
    machine.add("api")
    machine.configure(text='roots = ["code"]\n[[projects]]\npath = "code/api"\nagent = "two"')
    machine.say("/open api")
    assert machine.assigned == {"api": ("two", "awake")}


def test_opening_again_changes_nothing_and_another_agent_gets_its_own_topic(machine):
    machine.open("api")
    [again] = machine.say("/open api")
    assert "api is open already, with one" in again.text.text and labels(again) == ["two", "Cancel"]
    machine.tap(again, "two")
    machine.answer()
    assert machine.assigned == {"api": ("one", "awake"), "api-two": ("two", "awake")}


def test_an_offline_workspace_is_opened_with_its_topic_and_queue(machine):
    machine.add("api")
    api = machine.start("backend", "api", is_assigned=False)
    api.say_goodbye()
    machine.say("/open api two")
    assert machine.assigned == {"backend": ("two", "awake")}


@pytest.mark.parametrize("other_is_online", [True, False])
@pytest.mark.parametrize(("name", "agent"), [("api", "one"), ("api-two", "two")])
def test_of_two_in_a_directory_the_one_with_that_agent_comes_back(machine, name, agent, other_is_online):
    machine.add("api")
    for each, its_agent in [("api", "one"), ("api-two", "two")]:
        workspace = machine.start(each, "api", its_agent, is_assigned=False)
        if each == name or not other_is_online:
            workspace.say_goodbye()
    machine.say(f"/open api {agent}")
    assert machine.assigned == {name: (agent, "awake")}


def test_what_is_still_being_disconnected_is_opened_again(rig, machine):
    disconnect.disconnect(rig.tx, machine.open("api").id, delete=False)
    assert machine.say("/open api") == [] and machine.assigned == {"api": ("one", "awake")}


def test_opening_what_cannot_start_says_why_and_it_stays_kept(machine):
    sleep(machine.open("api"))
    machine.fail("api", "no disk")
    assert "its last start failed: no disk" in machine.say("/open api")[0].text.text
    machine.fail("api", "no disk")
    assert "api" in machine.assigned


def test_a_follower_started_by_hand_stands_in_for_a_sleeping_one(machine):
    sleep(machine.open("api"))
    api = machine.start("api", agent="two", is_assigned=False, pid=2)
    assert "open already, with two" in machine.say("/open api")[0].text.text
    assert machine.assigned == {"api": ("one", "followed")}
    api.say_goodbye()
    assert machine.assigned == {"api": ("one", "awake")}


def test_the_offline_notice_opens_it_with_its_last_agent(rig, machine):
    machine.add("api")
    api = machine.start("api", agent="two", is_assigned=False)
    api.say_goodbye()
    api.say("hello")
    recovery.announce_offline(rig.tx, api.id)
    machine.tap(notice := rig.send_all()[-1], "Open it")
    assert machine.answer() == [] and machine.assigned == {"api": ("two", "awake")}

    machine.tap(notice, "Open it")
    [again] = machine.answer()
    assert "add another agent" in again.text.text
    machine.tap(again, "one")
    machine.answer()
    assert machine.assigned == {"api": ("two", "awake"), "api-one": ("one", "awake")}


def test_a_follower_started_by_hand_changes_its_agent_only_when_idle(rig, machine):
    machine.add("api")
    api = machine.start("api", is_assigned=False)

    def change():
        machine.tap(api.reply_to("/workspace"), "Agent…")
        machine.tap(machine.answer()[0], "two")
        return machine.answer()[0].text.text

    api.say("work")
    assert "is at work" in change() and not machine.assigned
    api.run_all()
    assert "started by hand, stops" in change() and machine.assigned == {"api": ("two", "followed")}
    assert [type(each).__name__ for each in api.deliver()] == ["StopFollower"]
    api.say_goodbye()
    assert machine.assigned == {"api": ("two", "awake")}


def test_a_sleeping_workspace_is_idle_and_any_delivery_wakes_it(rig, machine):
    api = machine.open("api")
    for text in ("hello", "/diff", "/model", "/new", "/archive"):
        assert sleep(api) and machine.assigned == {"api": ("one", "asleep")}
        assert not evidence.for_binding(rig.db, CONTEXT.home, bindings.get(rig.db, api.id)).all_clear
        api.say(text)
        assert machine.assigned == {"api": ("one", "awake")}
        assert not any("offline" in each or "online" in each for each in rig.texts())
        assert summarize_all(rig.db, 0)[0].activity != "offline"
        followers.go_online(rig.tx, api.id)


def test_a_sleeping_workspace_gets_a_topic_in_place_of_a_lost_one(rig, machine):
    sleep(api := machine.open("api"))
    bindings.lose_topic(rig.tx, bindings.get(rig.db, api.id).place)
    facts = Reconciler(SimpleNamespace(read=rig.db), CONTEXT, None, None)._gather_facts()
    assert "provision" in [action.kind for action in reconciler_plan.plan(facts)[1]]


def test_a_sleeping_workspace_is_not_gone_while_its_supervisor_is_there(rig, machine):
    sleep(machine.open("api"))
    with pytest.raises(Rejected, match="is online"):
        declare_gone(rig.tx, "api")


def test_a_prompt_that_crosses_the_request_to_sleep_keeps_it_awake(machine):
    api = machine.open("api")
    cursor = api.record.delivery_head
    api.say("just in time")
    assert not assigned.try_to_sleep(api.rig.tx, api.id, cursor)
    assert api.record.online and machine.assigned == {"api": ("one", "awake")}


def test_with_its_supervisor_away_a_sleeping_workspace_is_offline_and_kept(rig, machine):
    sleep(api := machine.open("api"))
    assert summarize_all(rig.db, 0)[0].activity == "idle"
    supervisors.go_offline(rig.tx)
    assert summarize_all(rig.db, 0)[0].activity == "offline"
    assert assigned.is_about_to_start(rig.db, api.id, rig.tx.now)
    assert not assigned.is_about_to_start(rig.db, api.id, rig.tx.now + 60)
    assert "keeps it" in evidence.for_binding(rig.db, CONTEXT.home, bindings.get(rig.db, api.id)).reasons


def test_a_workspace_with_a_waiting_prompt_is_started_first(machine):
    workspaces = sorted((machine.open(name) for name in ("api", "web", "docs")), key=lambda each: each.id)
    workspaces[-1].say("hello")
    assert next(iter(machine.assigned)) == workspaces[-1].name


def test_a_supervisor_with_an_old_list_cannot_bring_a_workspace_back(rig, machine):
    api = machine.open("api")
    disconnect.disconnect(rig.tx, api.id, delete=False)
    assert not machine.assigned
    with pytest.raises(Rejected, match="disconnected or deleted"):
        machine.start("api", pid=2)


def test_each_cause_of_a_failed_start_is_told_once(rig, machine):
    api = machine.open("api")
    api.disconnect()
    assert machine.fail("api", "It was ended by signal 9.") == []  # It had been running.
    assert "api could not be started: no disk" in machine.fail("api", "no disk")[0]
    assert machine.fail("api", "no disk") == []
    assert summarize_all(rig.db, 0)[0].activity == "offline" and machine.assigned == {"api": ("one", "awake")}
