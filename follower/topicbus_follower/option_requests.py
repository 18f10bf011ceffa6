"""Serves requests to list or set an agent's options, such as /model, beside the turn loop."""

import asyncio
import contextlib
from collections.abc import Callable

from topicbus_follower.activity import FollowerActivity
from topicbus_follower.command_slot import CommandSlot
from topicbus_follower.host import JournalHost
from topicbus_follower.runners.base import Runner
from topicbus_protocol.items import ListOrSetOption, OptionsListed
from topicbus_shared.base.errors import Rejected


class OptionRequests:
    """A request waits for the agent to start, but not for a turn to end. Its result is sent as a report.

    No prompt starts while a request waits: one that follows "/mode read-only" must run in that mode.
    """

    def __init__(
        self,
        runner: Runner,
        host: JournalHost,
        agent_lock: asyncio.Lock,
        activity: FollowerActivity,
        hold_prompts: Callable[[], contextlib.AbstractContextManager[None]],
        commands: CommandSlot,
    ) -> None:
        self._runner = runner
        self._host = host
        self._agent_lock = agent_lock
        self._activity = activity
        self._hold_prompts = hold_prompts
        self._commands = commands
        self._waiting: asyncio.Queue[tuple[ListOrSetOption, contextlib.ExitStack]] = asyncio.Queue()

    def add(self, request: ListOrSetOption) -> None:
        holds = contextlib.ExitStack()
        holds.enter_context(self._activity.busy("a request for the agent's options"))
        holds.enter_context(self._hold_prompts())
        self._waiting.put_nowait((request, holds))

    async def serve(self) -> None:
        """Serves the requests in order, until it is cancelled."""
        while True:
            request, holds = await self._waiting.get()
            while self._agent_lock.locked() and (self._host.is_ending_agent or not self._runner.is_ready):
                self._commands.note_waiting()
                await asyncio.sleep(0.1)
            # A turn's agent is shared. With no turn, the request may start the agent, so it takes the lock.
            async with contextlib.nullcontext() if self._agent_lock.locked() else self._agent_lock:
                await self._serve_one(request)
            holds.close()

    async def _serve_one(self, request: ListOrSetOption) -> None:
        if self._host.refusal:
            self._host.notify(self._host.refusal)
            return
        self._host.note_asleep(False)
        try:
            current, options = await self._runner.list_or_set_option(request, self._host)
        except Rejected as refusal:
            self._host.notify(str(refusal))
        else:
            listed, was_set = self._host.sanitize_options(options), request.value is not None
            self._host.report(OptionsListed(request.what, listed, current, was_set))
