"""`Client`: prompts and watches workspaces, from a program on the leader's machine."""

import asyncio
import contextlib
import os
import re
import secrets
from collections.abc import AsyncGenerator

from msgspec.structs import replace

from topicbus_leader.api import WorkspaceStatus, read_status
from topicbus_protocol.items import ID_PATTERN
from topicbus_protocol.messages import (
    MAX_PROMPT_CHARS,
    AnswerApproval,
    Done,
    Event,
    EventPage,
    Steer,
    StopRunningTurn,
    SubmitPrompt,
    Watch,
)
from topicbus_shared.base.errors import LeaderNotReady, Rejected, Unreachable
from topicbus_shared.base.text import encodable
from topicbus_shared.base.waiting import background_tasks
from topicbus_shared.bus.connection import Connection, connect
from topicbus_shared.bus.requests import request, sendable_name
from topicbus_shared.config.home import Home, find_home


class Client:
    """Sends prompts to the workspaces of one bot, and watches their events.

    A `workspace` argument is a name or a slot. Each call opens its own connection, so there is nothing to
    close. A refusal raises `Rejected`, and a missing leader `Unreachable`.
    """

    def __init__(self, home: str | os.PathLike[str] | None = None) -> None:
        """`home` is the directory of the bot's config and state. By default, it is the command line's."""
        self._home = find_home(os.environ if home is None else {"TOPICBUS_HOME": os.fspath(home)})

    async def workspaces(self) -> list[WorkspaceStatus]:
        """Lists the workspaces and their states. This works without a leader."""
        return (await asyncio.to_thread(read_status, self._home)).workspaces

    async def send(self, workspace: str, text: str) -> str:
        """Queues a prompt, and returns its turn's id once it is on disk."""
        prompt = SubmitPrompt(secrets.token_hex(8), sendable_name(workspace), sendable_text(text))
        await request(self._home, prompt, Done)
        return prompt.id

    async def steer(self, workspace: str, text: str) -> str:
        """Like `send`, but hands the text to the running turn. If that cannot take it, it runs next."""
        prompt = Steer(secrets.token_hex(8), sendable_name(workspace), sendable_text(text))
        await request(self._home, prompt, Done)
        return prompt.id

    async def send_now(self, turn_id: str) -> None:
        """Steers the running turn with a prompt that waits. Raises `Rejected` if it no longer does."""
        if not re.fullmatch(ID_PATTERN, turn_id):
            raise Rejected("That prompt is not known.")
        await request(self._home, Steer(turn_id), Done)

    async def wait(self, turn_id: str) -> Event:
        """Waits for a turn's `turn.ended` event. It follows a prompt that is moved, or that steers a turn."""
        while True:
            async with contextlib.aclosing(self._watch(Watch(turn_id=turn_id))) as events:
                ended = await anext(event async for event in events if event.type == "turn.ended")
            if not ended.successor:
                return ended
            turn_id = ended.successor

    async def ask(self, workspace: str, text: str) -> str:
        """Sends a prompt and waits for the answer. Raises `Rejected` if the turn ends in any other way."""
        return answer_of(await self.wait(await self.send(workspace, text)))

    def watch(
        self, workspace: str = "", *, turn_id: str = "", begun: asyncio.Event | None = None
    ) -> AsyncGenerator[Event, None]:
        """Yields the past events of the open turns, then each new event.

        It covers one workspace, one turn, or by default everything. When the leader changes, it continues
        with the new one, and only progress events can be missed or repeated. It sets `begun` once it is sure
        to see any turn that starts afterwards.
        """
        return self._watch(Watch(sendable_name(workspace), sendable_name(turn_id)), begun)

    async def answer(self, request_id: str, choice: int | str) -> str:
        """Answers an approval with an option's index or with text. Raises `Rejected` if it is closed."""
        if isinstance(choice, int) and not 0 <= choice < 2**63:
            raise Rejected("An option's index counts from 0.")
        answer = sendable_text(choice) if isinstance(choice, str) else choice
        return (await request(self._home, AnswerApproval(sendable_name(request_id), answer), Done)).text

    async def stop(self, workspace: str) -> None:
        """Stops the workspace's running turn."""
        await request(self._home, StopRunningTurn(sendable_name(workspace)), Done)

    async def _watch(self, query: Watch, begun: asyncio.Event | None = None) -> AsyncGenerator[Event, None]:
        async with contextlib.aclosing(watch_pages(self._home, query)) as pages:
            async for page in pages:
                if begun:
                    begun.set()
                for event in page.events:
                    yield event


async def watch_pages(home: Home, query: Watch) -> AsyncGenerator[EventPage, None]:
    """Yields the pages of a watch, from each leader in turn.

    The next page is requested only after the caller has consumed this one, so a slow caller makes nothing
    pile up, in the leader or here.
    """
    has_begun = bool(query.turn_id)
    while True:
        try:
            async with connect(home) as connection:
                while True:
                    page, has_begun = await _next_page(connection, query), True
                    query = replace(
                        query, workspace=page.workspace_id, after=page.cursor, after_notice=page.notice_cursor
                    )
                    yield page
        except Unreachable as error:
            # A missing leader is an error only at the start. After that, wait for its successor.
            if not has_begun and not isinstance(error, LeaderNotReady):
                raise
            await asyncio.sleep(0.1)


async def _next_page(connection: Connection, query: Watch) -> EventPage:
    async with background_tasks(connection.keep_alive()):
        return await connection.request(query, EventPage)


def answer_of(ended: Event) -> str:
    """Reads the answer from a `turn.ended` event. Raises `Rejected` if the turn was not answered."""
    if ended.state != "answered":
        raise Rejected(f"The turn ended as {ended.state}. {ended.detail}".strip())
    return ended.text


def sendable_text(text: str) -> str:
    if len(text) > MAX_PROMPT_CHARS:
        raise Rejected(
            f"The text may have {MAX_PROMPT_CHARS:,} characters. "
            "Put a longer one in a file, and give the agent its path."
        )
    return encodable(text)
