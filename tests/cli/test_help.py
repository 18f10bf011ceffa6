"""Every command's `--help` explains the command, and stays quick to print."""

import json
import subprocess
import sys

import pytest
import typer

from topicbus import cli

HEAVY_MODULES = {"asyncio", "aiohttp", "pydantic", "rich", "markdown_it", "mcp", "acp"}
PRINT_MODULES = """
import atexit, json, sys
from topicbus import cli
atexit.register(lambda: print(json.dumps(list(sys.modules)), file=sys.stderr))
cli.main()
"""


def walk(command, path):
    yield path, command
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from walk(subcommand, f"{path} {name}")


@pytest.fixture(scope="module")
def commands():
    found = dict(walk(typer.main.get_command(cli._build_app(cli._COMMANDS)), "topicbus"))
    assert "topicbus workspace snooze" in found
    return found


def test_every_command_argument_and_flag_has_help(commands):
    without_help = [path for path, command in commands.items() if not command.help]
    without_help += [
        f"{path}: {parameter.name}"
        for path, command in commands.items()
        for parameter in command.params
        if not parameter.help and not parameter.hidden
    ]

    assert without_help == []


def test_no_summary_is_cut_short_in_a_list_of_commands(commands):
    pages = [command.get_help(typer.Context(command, terminal_width=78)) for command in commands.values()]
    lines = [line for page in pages for line in page.partition("\nCommands:\n")[2].splitlines()]

    assert len(lines) == len(commands) - 1
    assert [line for line in lines if line.endswith("...")] == []


@pytest.mark.parametrize("argument", ["--help", "status"])
def test_help_and_status_import_nothing_heavy(tmp_path, argument):
    command = [sys.executable, "-c", PRINT_MODULES, argument]
    done = subprocess.run(command, env={"TOPICBUS_HOME": str(tmp_path)}, capture_output=True, check=True)

    assert HEAVY_MODULES.intersection(json.loads(done.stderr)) == set()
