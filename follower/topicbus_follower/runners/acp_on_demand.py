"""An ACP runner that leaves the SDK unimported until the agent is needed.

The agent's process then starts first, and gets ready during the import. A follower that is woken only for
/diff never pays for the SDK. Nothing in this module may import it at the top.
"""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from topicbus_follower.runners.acp_import import import_sdk
from topicbus_follower.runners.base import Host, KeptAgent, PreparedPrompt, Runner, SteerOutcome, TurnResult
from topicbus_follower.runners.head_start import HeadStart
from topicbus_follower.runners.presets import AgentSpec
from topicbus_protocol.items import ListOrSetOption, Option, SettingsInForce
from topicbus_protocol.messages import Progress


class OnDemandAcpRunner(Runner):
    """Owns an `AcpRunner` once there is one, and until then any process that was started for it."""

    keeps_process = True

    def __init__(self, spec: AgentSpec, cwd: Path, tools: Sequence[str]) -> None:
        self.label = spec.name
        self.identity = spec.identity
        self.acp_command = spec.command
        self.caution = spec.caution
        self._spec = spec
        self._cwd = cwd
        self._tools = tools
        self._runner: Runner | None = None
        self._is_loaded = asyncio.Event()
        self._head_start = HeadStart()

    def load_code(self) -> None:
        self._load()

    @property
    def is_ready(self) -> bool:
        return self._runner is not None and self._runner.is_ready

    @property
    def kept_agent(self) -> KeptAgent | None:
        return self._runner.kept_agent if self._runner else None

    @property
    def live_agent(self) -> KeptAgent | None:
        return self._runner.live_agent if self._runner else None

    @property
    def can_sleep(self) -> bool:
        return self._runner is None or self._runner.can_sleep

    @property
    def wakes_within_s(self) -> float:
        return self._runner.wakes_within_s if self._runner else 0

    @property
    def has_background_task(self) -> bool:
        return self._runner is not None and self._runner.has_background_task

    @property
    def settings_in_force(self) -> SettingsInForce | None:
        return self._runner.settings_in_force if self._runner else None

    @property
    def context_percent(self) -> int:
        return self._runner.context_percent if self._runner else 0

    async def run(self, prompt: PreparedPrompt, host: Host) -> TurnResult:
        return await (await self._loaded()).run(prompt, host)

    async def run_self_started(self, host: Host) -> TurnResult:
        return await (await self._loaded()).run_self_started(host)

    async def list_or_set_option(self, request: ListOrSetOption, host: Host) -> tuple[str, list[Option]]:
        return await (await self._loaded()).list_or_set_option(request, host)

    async def last_exchange(self, host: Host) -> str:
        return await (await self._loaded()).last_exchange(host)

    def progress(self, prompt_id: str) -> Progress | None:
        return self._runner.progress(prompt_id) if self._runner else Progress(prompt_id, "")

    def partial_answer(self) -> str:
        return self._runner.partial_answer() if self._runner else ""

    async def can_steer(self) -> bool:
        await self._is_loaded.wait()
        return await self._load().can_steer()

    async def steer(self, prompt: PreparedPrompt) -> SteerOutcome:
        return await self._runner.steer(prompt) if self._runner else SteerOutcome.TURN_OVER

    async def cancel(self) -> bool:
        return self._runner is not None and await self._runner.cancel()

    async def close(self) -> None:
        await self._head_start.discard()
        if self._runner is not None:
            await self._runner.close()

    async def _loaded(self) -> Runner:
        if self._runner is None:
            await self._head_start.start(self._spec, self._cwd)
            await asyncio.to_thread(import_sdk)
        return self._load()

    def _load(self) -> Runner:
        if self._runner is None:
            import_sdk()
            from topicbus_follower.runners.acp import AcpRunner

            self._runner = AcpRunner(self._spec, self._cwd, self._tools, self._head_start, self.woke)
            self._is_loaded.set()
        return self._runner
