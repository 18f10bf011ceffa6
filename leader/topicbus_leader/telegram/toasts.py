"""Toasts: the short answers to taps. They cost no send budget, and are dropped rather than retried."""

import asyncio
import contextlib

from topicbus_leader.telegram.client import BotClient
from topicbus_leader.telegram.updates import Toast
from topicbus_shared.base.text import clip

_MAX_WAITING = 256
_WORKERS = 4


class Toasts:
    """Owns the queue of toasts to show, and the workers that send them."""

    def __init__(self, client: BotClient) -> None:
        self._client = client
        self._waiting: asyncio.Queue[Toast] = asyncio.Queue(_MAX_WAITING)

    def show(self, toast: Toast) -> None:
        with contextlib.suppress(asyncio.QueueFull):
            self._waiting.put_nowait(toast)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for _ in range(_WORKERS):
                group.create_task(self._work())

    async def _work(self) -> None:
        while True:
            toast = await self._waiting.get()
            text = clip(toast.text, 200)
            await self._client.call(
                "answerCallbackQuery", {"callback_query_id": toast.query_id, "text": text}
            )
