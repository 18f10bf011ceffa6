"""An agent's process that is started before the code that will speak to it has been loaded."""

import contextlib
from pathlib import Path

from topicbus_follower.runners.directory import directory_id
from topicbus_follower.runners.presets import AgentSpec
from topicbus_follower.runners.process import AgentProcess, StartError


class HeadStart:
    """Owns that process until it is taken. It has been told nothing, so it is in no session."""

    def __init__(self) -> None:
        self._process: AgentProcess | None = None
        self._started_in: tuple[int, int] | None = None

    async def start(self, spec: AgentSpec, cwd: Path) -> None:
        await self.discard()
        self._started_in = directory_id(cwd)
        with contextlib.suppress(StartError):  # `take` tries again, and its caller reports the failure.
            self._process = await AgentProcess.start(spec.command, cwd, spec.env, spec.sandbox)

    async def take(self, spec: AgentSpec, cwd: Path) -> AgentProcess:
        """Hands the process over, or else starts one now. Raises `StartError`."""
        if self._started_in != directory_id(cwd) or (self._process and self._process.is_outdated()):
            await self.discard()
        process, self._process = self._process, None
        return process or await AgentProcess.start(spec.command, cwd, spec.env, spec.sandbox)

    async def discard(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            await process.stop()
