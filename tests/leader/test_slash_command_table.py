"""One table makes the menu, /help and the dispatch."""

import re

import pytest

from tests.leader.rig import Rig
from topicbus_leader.chat import slash_commands
from topicbus_leader.store import records
from topicbus_leader.workspaces import admin


def test_help_and_the_menu_list_every_command():
    help_text = Rig().workspace("api").reply_to("/help").text.text
    menu = [(entry["command"], entry["description"]) for entry in slash_commands.menu()]

    assert re.findall(r"(?m)^/(\w+) · (.+)$", help_text) == menu
    assert [name for name, _ in menu] == list(slash_commands.COMMANDS)


def test_each_command_fits_one_line_on_a_phone():
    lines = [f"/{entry['command']} · {entry['description']}" for entry in slash_commands.menu()]

    assert [line for line in lines if len(line) > 42] == []


def test_every_verb_that_needs_only_a_workspace_is_a_command():
    assert admin.VERBS["workspace"].keys() - slash_commands.COMMANDS.keys() == {"create", "update"}


@pytest.mark.parametrize("name", [*slash_commands.COMMANDS, "compact"])
def test_only_a_command_that_is_not_in_the_table_goes_to_the_agent(name):
    rig = Rig()
    api = rig.workspace("api").connect()

    api.say(f"/{name}")

    assert [turn.text for turn in records.open_turns(rig.db, api.id)] == ["/compact"] * (name == "compact")
