"""Runs a command for each prompt: the prompt on stdin, the answer on stdout."""

import asyncio
import shlex
from collections.abc import Sequence
from pathlib import Path

from topicbus_follower.runners.base import Host, Result, Runner, Task
from topicbus_follower.runners.process import AgentProcess, StartError, label_of
from topicbus_protocol.items import TurnOutcome
from topicbus_protocol.messages import PROGRESS_CHARS, Progress
from topicbus_shared.base.text import without_colours
from topicbus_shared.base.waiting import race

MAX_OUTPUT_BYTES = 16 * 1024 * 1024
_STRAGGLER_S = 1.0  # Something that it left in the background may keep stdout open for ever.


class ExecRunner(Runner):
    def __init__(self, command: Sequence[str], cwd: Path) -> None:
        self.label = label_of(command)
        self.description = shlex.join(command)
        self._command = command
        self._cwd = cwd
        self._output = bytearray()

    async def run(self, task: Task, host: Host) -> Result:
        try:
            return await run_once(self._command, self._cwd, task.text, self._output)
        finally:
            self._output.clear()

    def progress(self, prompt_id: str) -> Progress:
        return Progress(prompt_id, without_colours(self._output[-PROGRESS_CHARS:].decode(errors="replace")))


async def run_once(command: Sequence[str], cwd: Path, text: str, output: bytearray | None = None) -> Result:
    """If it is cancelled, the command is left for `Host.end_agent`, which needs it to trace its children."""
    label, output = label_of(command), bytearray() if output is None else output
    try:
        process = await AgentProcess.start(command, cwd, {})
    except StartError as error:
        return Result(TurnOutcome.FAILED, detail=str(error))
    await _converse(process, text, output)
    await process.stop()
    said = without_colours(output.decode(errors="replace"))
    if len(output) > MAX_OUTPUT_BYTES:
        limit = MAX_OUTPUT_BYTES // 1024 // 1024
        return Result(TurnOutcome.FAILED, said[:4000], f"{label} was ended after {limit} MiB of output.")
    if process.status != 0:
        return Result(TurnOutcome.FAILED, said, f"{label} {await process.obituary()}")
    if not said.strip():
        return Result(TurnOutcome.FAILED, detail=f"{label} printed nothing.{await process.last_words()}")
    return Result(TurnOutcome.ANSWERED, said)


async def _converse(process: AgentProcess, prompt: str, output: bytearray) -> None:
    stdin, stdout = process.pipes

    async def read() -> None:
        while chunk := await stdout.read(65536):
            output.extend(chunk)
            if len(output) > MAX_OUTPUT_BYTES:
                return
        await process.exited.wait()

    async def give_up() -> None:
        await process.exited.wait()
        await asyncio.sleep(_STRAGGLER_S)

    stdin.write(prompt.encode())
    stdin.close()
    await race(read(), give_up())
