"""Prompting and observing workspaces from a program on the leader's machine."""

import asyncio
import contextlib
import os
import secrets
from collections.abc import AsyncGenerator

from topicbus_leader.api import WorkspaceStatus, read_status
from topicbus_protocol.messages import (
    MAX_PROMPT_CHARS,
    AnswerApproval,
    Done,
    Event,
    EventPage,
    StopRunningTurn,
    SubmitPrompt,
    Watch,
)
from topicbus_shared.base.errors import LeaderNotReady, Rejected, Unreachable
from topicbus_shared.base.text import encodable
from topicbus_shared.base.waiting import alongside
from topicbus_shared.bus.connection import Connection, connect
from topicbus_shared.bus.requests import request, sendable_name
from topicbus_shared.config.home import find_home


class Client:
    """It holds no connection between calls, so there is nothing to close. A workspace is a name or a slot."""

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        """By default, the home that the command line would use."""
        self._home = find_home(os.environ if home is None else {"TOPICBUS_HOME": os.fspath(home)})

    async def workspaces(self) -> list[WorkspaceStatus]:
        """Works with no leader too."""
        return (await asyncio.to_thread(read_status, self._home)).workspaces

    async def send(self, workspace: str, text: str) -> str:
        """Queues a prompt, and returns its turn's id once it is on disk."""
        prompt = SubmitPrompt(secrets.token_hex(8), sendable_name(workspace), _sendable_text(text))
        await request(self._home, prompt, Done)
        return prompt.id

    async def wait(self, turn_id: str) -> Event:
        """The turn's `turn.ended` event, however long that takes. It follows a prompt that is moved."""
        while True:
            async with contextlib.aclosing(self._watch(Watch(turn_id=turn_id))) as events:
                ended = await anext(event async for event in events if event.type == "turn.ended")
            if not ended.successor:
                return ended
            turn_id = ended.successor

    async def ask(self, workspace: str, text: str) -> str:
        """The answer to a prompt. Raises `Rejected` if its turn ends in any other way."""
        return answer_of(await self.wait(await self.send(workspace, text)))

    def watch(
        self, workspace: str = "", *, turn_id: str = "", begun: asyncio.Event | None = None
    ) -> AsyncGenerator[Event, None]:
        """The open turns so far, then all that happens: in one workspace or turn, or everywhere.

        It goes on with each new leader, and misses and repeats nothing but progress. It sets `begun`
        once no new turn can escape it.
        """
        return self._watch(Watch(sendable_name(workspace), sendable_name(turn_id)), begun)

    async def answer(self, request_id: str, choice: int | str) -> str:
        """Answers a request with an option's index, or in words. Raises `Rejected` if another was first."""
        if isinstance(choice, int) and not 0 <= choice < 2**63:
            raise Rejected("An option's index counts from 0.")
        given = _sendable_text(choice) if isinstance(choice, str) else choice
        return (await request(self._home, AnswerApproval(sendable_name(request_id), given), Done)).text

    async def stop(self, workspace: str) -> None:
        """Ends the running turn."""
        await request(self._home, StopRunningTurn(sendable_name(workspace)), Done)

    async def _watch(self, wish: Watch, begun: asyncio.Event | None = None) -> AsyncGenerator[Event, None]:
        # One ask at a time, and none while the caller holds an event: it may take as long as it likes.
        has_begun = bool(wish.turn_id)
        while True:
            try:
                async with connect(self._home) as connection:
                    while True:
                        news = await _next_news(connection, wish)
                        wish, has_begun = Watch(news.workspace_id, wish.turn_id, news.cursor), True
                        if begun:
                            begun.set()
                        for event in news.events:
                            yield event
            except Unreachable as error:
                if not has_begun and not isinstance(error, LeaderNotReady):
                    raise
                await asyncio.sleep(0.1)


async def _next_news(connection: Connection, wish: Watch) -> EventPage:
    async with alongside(connection.keep_alive()):
        return await connection.request(wish, EventPage)


def answer_of(ended: Event) -> str:
    if ended.state != "answered":
        raise Rejected(f"The turn ended as {ended.state}. {ended.detail}".strip())
    return ended.text


def _sendable_text(text: str) -> str:
    if len(text) > MAX_PROMPT_CHARS:
        raise Rejected(
            f"The text may have {MAX_PROMPT_CHARS:,} characters. Put more in a file, and name that."
        )
    return encodable(text)
