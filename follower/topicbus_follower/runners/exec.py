"""Runs a command for each prompt: the prompt on stdin, the answer on stdout."""

import asyncio
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from topicbus_follower.runners.base import Host, PreparedPrompt, Runner, TurnResult
from topicbus_follower.runners.directory import WorkingDirectory
from topicbus_follower.runners.process import (
    SHOWN_PAST_LIMIT_CHARS,
    AgentProcess,
    StartError,
    command_label,
)
from topicbus_follower.sandbox import Sandbox
from topicbus_protocol.items import TurnOutcome
from topicbus_protocol.messages import PROGRESS_CHARS, Progress
from topicbus_shared.base.sizes import MIB, show_mib
from topicbus_shared.base.text import without_colours
from topicbus_shared.base.waiting import race

MAX_OUTPUT_BYTES = 16 * MIB
_DRAIN_S = 1.0  # How long to read after the command exits: a background child may keep stdout open for ever.


class ExecRunner(Runner):
    """Owns the running command's output so far, which is the turn's progress."""

    def __init__(self, command: Sequence[str], cwd: Path, sandbox: Sandbox | None = None) -> None:
        self.label = command_label(command)
        self.identity = shlex.join(command)
        self._command = command
        self._cwd = cwd
        self._sandbox = sandbox
        self._directory = WorkingDirectory(cwd)
        self._output = bytearray()

    async def run(self, prompt: PreparedPrompt, host: Host) -> TurnResult:
        self._directory.refresh()
        result = await run_once(
            self._command, self._cwd, prompt.text, self._output, end_on_cancel=False, sandbox=self._sandbox
        )
        self._output.clear()  # A cancelled turn keeps it for `partial_answer`, until `close`.
        return result

    def progress(self, prompt_id: str) -> Progress:
        return Progress(prompt_id, without_colours(self._output[-PROGRESS_CHARS:].decode(errors="replace")))

    def partial_answer(self) -> str:
        return without_colours(self._output.decode(errors="replace"))

    async def close(self) -> None:
        self._output.clear()


async def run_once(
    command: Sequence[str],
    cwd: Path,
    text: str,
    output: bytearray | None = None,
    *,
    end_on_cancel: bool = True,
    sandbox: Sandbox | None = None,
    extra_env: Mapping[str, str] | None = None,
) -> TurnResult:
    """Runs a command with `text` on its stdin, and collects its stdout in `output`.

    A runner leaves a cancelled command to `Host.end_agent`, which needs it alive to find its children.
    """
    label, output = command_label(command), bytearray() if output is None else output
    try:
        process = await AgentProcess.start(command, cwd, extra_env or {}, sandbox)
    except StartError as error:
        return TurnResult(TurnOutcome.FAILED, detail=str(error))
    try:
        await _communicate(process, text, output)
    except asyncio.CancelledError:
        if end_on_cancel:
            await process.stop()
        raise
    await process.stop()
    if process.passed_limit:
        del output[SHOWN_PAST_LIMIT_CHARS:]
    stdout = without_colours(output.decode(errors="replace"))
    if process.status != 0 or process.passed_limit:
        return TurnResult(TurnOutcome.FAILED, stdout, f"{label} {await process.describe_exit()}")
    if not stdout.strip():
        return TurnResult(TurnOutcome.FAILED, detail=f"{label} printed nothing.{await process.stderr_tail()}")
    return TurnResult(TurnOutcome.ANSWERED, stdout)


async def _communicate(process: AgentProcess, prompt: str, output: bytearray) -> None:
    stdin, stdout = process.pipes

    async def read() -> None:
        while chunk := await stdout.read(65536):
            output.extend(chunk)
            if len(output) > MAX_OUTPUT_BYTES:
                process.stop_reading(f"{show_mib(MAX_OUTPUT_BYTES)} of output")
                return
        await process.is_finished.wait()

    async def wait_out_drain() -> None:
        await process.is_finished.wait()
        await asyncio.sleep(0 if process.passed_limit else _DRAIN_S)

    stdin.write(prompt.encode())
    stdin.close()
    await race(read(), wait_out_drain())
