"""Running one of the machine's shell commands within limits."""

import asyncio
import shlex
import sys

import pytest

from tests.support.cluster import is_running
from topicbus_follower import shell_command
from topicbus_follower.shell_command import CommandEnd, run_shell_command

DAEMON = shlex.join(
    [
        sys.executable,
        "-Sc",
        "import subprocess as s; print(s.Popen(['sleep', '600'], start_new_session=True).pid)",
    ]
)


async def run(command, cwd, stop=None, timeout_s=60, **more):
    return await run_shell_command(command, cwd, timeout_s=timeout_s, stop=stop or asyncio.Event(), **more)


async def test_output_reads_as_on_a_terminal_and_input_is_empty(tmp_path):
    command = r"cat; printf '10%%\r100%%\r\n\033[31mno\033[0m \377\007 hunter2\n' >&2; exit 3"
    result = await run(command, tmp_path, token="hunter2")

    assert (result.status, result.output) == (3, "100%\nno \ufffd\\x07 <token>")
    assert result.describe().startswith("exited with status 3") and not result.succeeded


async def test_a_secret_of_its_environment_is_hidden(tmp_path, monkeypatch):
    env = {"NPM_TOKEN": "npm_hunter2", "MAX_THINKING_TOKENS": "128000", "GIT_AUTHOR_NAME": "Mira Dev"}
    env["SSH_AUTH_SOCK"] = str(tmp_path)
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    result = await run(f"echo ${' $'.join(env)}", tmp_path)

    assert result.output == f"<NPM_TOKEN> 128000 Mira Dev {tmp_path}"


async def test_what_it_leaves_running_ends_with_it(tmp_path):
    result = await run(f"env -i sleep 600 & echo $!; {DAEMON}", tmp_path)

    assert result.succeeded and [is_running(int(pid)) for pid in result.output.split()] == [False, False]


@pytest.mark.parametrize("how", ["stop", "cancel"])
async def test_it_can_be_ended_from_outside(tmp_path, how):
    stop, pid_file = asyncio.Event(), tmp_path / "pid"
    task = asyncio.create_task(run("sleep 600 & echo $! > new; mv new pid; wait", tmp_path, stop))
    while not pid_file.exists():
        await asyncio.sleep(0.01)
    stop.set() if how == "stop" else task.cancel()
    await asyncio.wait([task])

    assert task.cancelled() if how == "cancel" else task.result().end is CommandEnd.STOPPED
    assert not is_running(int(pid_file.read_text()))


async def test_it_has_limits_of_time_and_output(tmp_path, monkeypatch):
    monkeypatch.setattr(shell_command, "MAX_OUTPUT_BYTES", 2 * shell_command.KEPT_OUTPUT_BYTES)
    endless = await run("yes 'a line that is printed again and again'", tmp_path)

    assert endless.end is CommandEnd.TOO_MUCH_OUTPUT and endless.tail.count("\n") == 19
    assert len(endless.output) <= shell_command.KEPT_OUTPUT_BYTES
    assert (await run("sleep 600", tmp_path, timeout_s=0.05)).end is CommandEnd.TIMED_OUT
    assert (await run("true", tmp_path / "gone")).end is CommandEnd.NOT_STARTED
