"""Sends an ACP agent its prompt, and any further message for the turn that this starts."""

import asyncio
from typing import Any

import acp
from acp import schema

from topicbus_follower.runners.acp_session import AcpSession
from topicbus_follower.runners.base import SteerOutcome

# Without this, an agent whose turn has just ended would start another that nobody follows.
_ONLY_WHILE_RUNNING = {"steering": {"idleBehavior": "promptRequired"}}
_OUTCOMES = {"injected": SteerOutcome.JOINED, "promptRequired": SteerOutcome.TURN_OVER}


class AcpSteering:
    """Owns the running turn's open `session/prompt` requests."""

    def __init__(self) -> None:
        self._session: AcpSession | None = None  # Set only while a prompt waits for its reply.
        self._is_prompting = asyncio.Event()
        self._replies: list[asyncio.Task[schema.PromptResponse]] = []

    async def prompt(self, session: AcpSession, blocks: list[Any]) -> schema.PromptResponse:
        """Sends the prompt. Waits for its reply, and for those of the prompts that have joined it."""
        self._session = session
        self._send_prompt(session, blocks)
        self._is_prompting.set()
        try:
            for reply in self._replies:  # The list may grow meanwhile.
                response = await reply
            return response
        finally:
            self._is_prompting.clear()
            replies, self._replies, self._session = self._replies, [], None
            for reply in replies:
                reply.cancel()
            await asyncio.gather(*replies, return_exceptions=True)

    async def is_possible(self) -> bool:
        """Waits until the agent has the turn's prompt, and checks that it takes messages during a turn."""
        while (session := self._session) is None:
            await self._is_prompting.wait()
        return session.offers_steering or session.client.dialect.second_prompt_joins_turn

    async def steer(self, blocks: list[Any]) -> SteerOutcome:
        if (session := self._session) is None:
            return SteerOutcome.TURN_OVER
        if session.client.may_drop_steering:
            return SteerOutcome.REFUSED
        if not session.offers_steering:
            self._send_prompt(session, blocks)
            return SteerOutcome.JOINED
        content = [block.model_dump(by_alias=True, exclude_none=True) for block in blocks]
        params = {"sessionId": session.id, "prompt": content, "_meta": _ONLY_WHILE_RUNNING}
        try:
            reply = await session.connection.ext_method("session/steering", params)
        except acp.RequestError:
            return SteerOutcome.REFUSED
        except ConnectionError:
            return SteerOutcome.UNKNOWN
        match reply:
            case {"outcome": "failed"}:
                return SteerOutcome.REFUSED
            case {"outcome": str(outcome)} if outcome in _OUTCOMES:
                return _OUTCOMES[outcome]
            case _:
                return SteerOutcome.UNKNOWN

    def _send_prompt(self, session: AcpSession, blocks: list[Any]) -> None:
        request = session.connection.prompt(session_id=session.id, prompt=blocks)
        self._replies.append(asyncio.create_task(request))
