"""Runs a command for each prompt: the prompt on stdin, the answer on stdout."""

import asyncio
import shlex
from collections.abc import Sequence
from pathlib import Path

from topicbus_follower.runners.base import Host, Result, Turn
from topicbus_follower.runners.process import AgentProcess, StartError, label_of
from topicbus_protocol.items import Outcome
from topicbus_shared.text import without_colours
from topicbus_shared.waiting import race

MAX_OUTPUT_BYTES = 16 * 1024 * 1024
_STRAGGLER_S = 1.0  # Something that it left in the background may keep stdout open for ever.


class ExecRunner:
    caution = ""

    def __init__(self, command: Sequence[str], cwd: Path) -> None:
        self.label = label_of(command)
        self.description = shlex.join(command)
        self._command = command
        self._cwd = cwd
        self._process: AgentProcess | None = None

    async def run(self, turn: Turn, host: Host) -> Result:
        try:
            process = await AgentProcess.start(self._command, self._cwd, {})
        except StartError as error:
            return Result(Outcome.FAILED, detail=str(error))
        self._process = process
        output = await _converse(process, turn.text)
        await self.close()
        text = without_colours(output.decode(errors="replace"))
        if len(output) > MAX_OUTPUT_BYTES:
            limit = MAX_OUTPUT_BYTES // 1024 // 1024
            return Result(Outcome.FAILED, text[:4000], f"{self.label} was ended after {limit} MiB of output.")
        if process.status != 0:
            return Result(Outcome.FAILED, text, f"{self.label} {await process.obituary()}")
        if not text.strip():
            return Result(Outcome.FAILED, detail=f"{self.label} printed nothing.{await process.last_words()}")
        return Result(Outcome.ANSWERED, text)

    async def cancel(self) -> bool:
        return False

    async def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            await process.stop()


async def _converse(process: AgentProcess, prompt: str) -> bytearray:
    stdin, stdout = process.pipes
    output = bytearray()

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
    return output
